"""A Slurm cluster of two guests, set up by the steps of docs/rollout.md."""

import json
import time

CONFIG = "/etc/slurm-gpucheck/config.toml"
SITE_PACKAGES = "/opt/gpucheck/lib/python3.11/site-packages"
WAIT_SECONDS = 900
# Each look, the tests' or the sweeper's, starts processes on an emulated CPU, and slows what it waits for.
POLL_SECONDS = 10


class GuestCluster:
    """n1 runs the controller and the sweeper, and is the healthy partner. Faults are planted in n2."""

    def __init__(self, guests):
        self.guests = self.n1, self.n2 = guests

    def roll_out(self):
        self.n1.run("systemctl enable --now slurmctld")
        for guest in self.guests:
            guest.run("systemctl enable --now slurmd")
            installed = json.loads(guest.run("/opt/gpucheck/bin/gpucheck install --json").stdout)
            guest.append("/etc/slurm/slurm.conf", "\n".join(installed["slurm_conf"]))
            guest.run(f"sed -i 's/^mode = .*/mode = \"enforce\"/' {CONFIG}")
            # The tests plant their first fault sooner after the boot than a real cluster would.
            guest.run(f"sed -i 's/^#*boot_grace_seconds = .*/boot_grace_seconds = 60/' {CONFIG}")
            guest.run(f"sed -i '/^.sweeper.$/a interval_seconds = {POLL_SECONDS}' {CONFIG}")
            guest.append(CONFIG, "[slurm]\ntimeout_seconds = 60")
        self.wait_until(lambda: self.in_service("n1") and self.in_service("n2"), "both nodes to register")
        self.n1.run("scontrol reconfigure")
        self.n1.run("systemctl daemon-reload && systemctl enable --now gpucheck-sweeper")

    def learn_profile(self):
        profile = self.n1.run("gpucheck learn --name main").stdout
        for guest in self.guests:
            guest.append(CONFIG, profile)
        self.n1.run("systemctl reload gpucheck-sweeper")

    def install_simulated_cupy(self):
        """In place of the manual's `cuda` extra."""
        for guest in self.guests:
            guest.append(f"{SITE_PACKAGES}/simulated_cuda.pth", "/opt/simulated-cuda")

    def allow_reboots(self):
        for guest in self.guests:
            guest.run(f"sed -i 's/^#*reboot = false/reboot = true/' {CONFIG}")
        self.n1.run("systemctl reload gpucheck-sweeper")

    def gpucheck(self, arguments, on=None):
        """What the command prints with --json, whatever its exit code."""
        done = (on or self.n1).run(f"gpucheck {arguments} --json", check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def submit(self, node):
        """A user's job on one GPU of that node; returns its id."""
        sbatch = f"sbatch --parsable --nodelist={node} --gres=gpu:1 --chdir=/ --output=/dev/null --wrap=true"
        return self.n1.run(f"runuser -u user -- {sbatch}").stdout

    def job_state(self, job):
        return self.n1.run(f"squeue -h --states=all --jobs={job} --Format=State:").stdout

    def run_job(self, node):
        job = self.submit(node)
        self.wait_until(lambda: self.job_state(job) == "COMPLETED", f"a job on {node}")

    def in_service(self, node):
        return self.n1.run(f"sinfo -h -N -n {node} --Format=StateComplete:").stdout in ("idle", "mixed")

    def reason(self, node):
        return self.n1.run(f"sinfo -h -N -n {node} --format=%E").stdout

    def history(self, node, since):
        """`since` is a time that `now` gave."""
        return self.gpucheck(f"history {node} --since='{since}'")

    def wait_for_log(self, text, since):
        """A line of the sweeper's. The journal is much quicker to ask than `gpucheck history`."""
        journal = f"journalctl -t gpucheck-sweeper --since='{since}'"
        self.wait_until(lambda: text in self.n1.run(journal).stdout, f"the sweeper to log {text!r}")

    def now(self):
        return self.n1.run("date '+%F %T'").stdout

    def wait_until(self, condition, what):
        deadline = time.monotonic() + WAIT_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"timed out waiting for {what}"
            time.sleep(POLL_SECONDS)

    def logs(self):
        journal = "journalctl -t gpucheck -t gpucheck-sweeper -t slurmctld -t slurmd"
        command = f"{journal} | grep -v reservation=gpucheck-sweeper | tail -n 150"  # without the lease
        return "\n".join(guest.run(command).stdout for guest in self.guests)
