"""What `status` and `why` say, and admit that they do not know, on real Slurm with simulated GPUs."""

import json
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.review.printed import printed
from tests.support.cluster import BIN, wait_until

pytestmark = pytest.mark.slurm
SUITE = '[gate]\nconfirm_interval_seconds = 0\n[sweeper]\nchecks = ["fast"]\n'
GPU1 = "0000:2a:00.0"
# The first call loads the modules, since the tests' Python may lie where other users cannot read.
STATUS_AS_NOBODY = """
import json, os
from slurm_gpucheck import api
api.status()
os.setgid(65534)
os.setuid(65534)
print(json.dumps(api.status().to_json()))
"""


def on_a_terminal(cluster, *arguments):
    """What a person sees in a window 80 columns wide."""
    screen, program_side = pty.openpty()
    with open(program_side, "wb") as output:
        env = ["env", "COLUMNS=80", "TERM=dumb"]
        program = cluster.start(*env, BIN / "gpucheck", *arguments, stdout=output, stderr=output)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as reader:  # EIO ends a terminal's output
        while more := reader.read(4096):
            shown += more
    assert program.wait() == 0
    return shown.decode().replace("\r", "")


def zero_the_head(path):
    path.write_bytes(bytes(100) + path.read_bytes()[100:])


def overwrite_later_pages(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xa5" * (len(data) - 4096))


def test_with_a_damaged_history_slurm_still_answers_and_the_cure_is_named(make_cluster):
    cluster = make_cluster(config=SUITE)
    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 2})
    cluster.health_check("n1")
    assert "no history" in cluster.gpucheck("status").stdout
    cluster.gpucheck("sweep", "--once")
    assert not any("history" in text for text in printed(cluster, "status")[1]["not_known"])

    path = cluster.state_dir / "history.sqlite"
    sound = path.read_bytes()
    for damage in (zero_the_head, overwrite_later_pages):
        for file in cluster.state_dir.glob("history.sqlite*"):
            file.unlink()
        path.write_bytes(sound)
        damage(path)
        for command in (["status"], ["why", "n1"]):
            done = cluster.gpucheck(*command)
            assert done.returncode == 0, (damage.__name__, done.stderr)
            assert "uncorrectable ECC" in done.stdout and "history cannot be read" in done.stdout
            assert "restart the sweeper" in done.stdout


def test_reserved_nodes_are_not_in_service(make_cluster):
    cluster = make_cluster(nodes=4)
    for name, node, flags in (
        ("gpucheck-test.a.1", "n1", "MAINT"),
        ("fans", "n2", "MAINT"),
        ("team", "n3", ""),
    ):
        options = ["users=root", "starttime=now", "duration=60", f"flags=IGNORE_JOBS,{flags}".rstrip(",")]
        cluster.run("scontrol", "create", "reservation", f"reservationname={name}", f"nodes={node}", *options)
    text, status = printed(cluster, "status")
    assert (status["totals"]["in_service"], status["totals"]["reserved"]) == (2, 2)
    assert [(each["node"], each["ours"]) for each in status["reserved"]] == [("n1", True), ("n2", False)]
    assert text.startswith("4 nodes: 2 in service, 0 drained by gpucheck, 0 out by others, 2 reserved")
    assert cluster.gpucheck("why", "n1").stdout.startswith("n1 is reserved for a gpucheck test")
    assert cluster.gpucheck("why", "n3").stdout.startswith("n3 is in service.")


def test_why_sets_a_cured_fault_apart_and_fits_80_columns(make_cluster):
    cluster = make_cluster(config=SUITE)
    machine = cluster.machines["n1"]
    machine.change(nvml={"0.ecc_unc_volatile": 2})
    cluster.health_check("n1")
    cluster.gpucheck("sweep", "--once")
    machine.repair()
    machine.log("NVRM: Xid (PCI:0000:2a:00): 79, pid=7, name=train, GPU has fallen off the bus.")
    cluster.health_check("n1")
    cluster.gpucheck("sweep", "--once")

    text, why = printed(cluster, "why", "n1")
    assert {each["check"]: each["current"] for each in why["findings"]} == {"xid": True, "ecc": False}
    live, _, rest = text.partition("Earlier, and not seen since")
    assert "[ecc]" not in live and "uncorrectable ECC" in rest and text.count("Xid 79") == 1, text
    for command in (["status"], ["why", "n1"], ["history"]):
        shown = on_a_terminal(cluster, *command)
        assert max(map(len, shown.splitlines())) <= 80 and GPU1 in shown, shown


def test_status_shows_debts_slurms_rewrites_held_back_drains_and_the_sweeper(make_cluster):
    cluster = make_cluster(nodes=3, config=SUITE)
    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 2})
    cluster.machines["n1"].log(
        "NVRM: Xid (PCI:0000:2a:00): 79, pid=7, name=train, GPU has fallen off the bus."
    )
    cluster.health_check("n1")
    cluster.drain("n1,n2", "Kill task failed")
    cluster.gpucheck("silence", "ecc", "--for=1h")
    cluster.machines["n3"].change(nvml={"1.ecc_unc_volatile": 2})
    cluster.health_check("n3")
    text, status = printed(cluster, "status")
    ours, theirs = status["nodes"]
    assert (ours["ours"], ours["owed"], ours["overwritten_by_slurm"]) == (True, ["ecc", "xid"], True)
    assert not theirs["ours"] and "then Slurm wrote: Kill task failed" in text
    assert [(each["node"], each["why"]) for each in status["would_drain"]] == [("n3", "silenced")]
    assert status["sweeper"]["acting"] is False and "no sweeper is running" in ours["next_step"]
    assert "Owes a pass of: ecc, xid" in cluster.gpucheck("why", "n1").stdout

    def sweeper():
        return json.loads(cluster.gpucheck("status", "--json").stdout)["sweeper"]

    with cluster.start(BIN / "gpucheck", "sweep", stderr=subprocess.DEVNULL):
        try:
            wait_until(lambda: sweeper()["acting"], "the sweeper's lease")
            assert sweeper()["host"] == cluster.run("hostname", "-s")
        finally:
            cluster.signal_sweeper("KILL")
    assert "Sweeper: STOPPED on" in cluster.gpucheck("status").stdout


def test_a_warning_shows_with_its_job_and_is_not_known_until_it_is_fetched(make_cluster):
    cluster = make_cluster(config=SUITE)
    machine, end = cluster.machines["n1"], cluster.folder / "end"
    other = cluster.submit("-wn2")
    job = cluster.submit("-wn1", "--gres=gpu:2", script=f"until [ -e {end} ]; do sleep 0.1; done")
    wait_until(lambda: (machine.state_dir / "nodes/n1/state.json").exists(), "the prolog")
    machine.log("NVRM: Xid (PCI:0000:2a:00): 31, pid=7, name=train, Ch 00000008, intr 00000000. MMU Fault")
    end.touch()
    cluster.wait_for_epilogs()
    early = json.loads(cluster.gpucheck("why", "--job", job, "--json").stdout)
    assert early["status"] == "unknown" and "not yet fetched" in " ".join(early["not_known"])

    cluster.gpucheck("sweep", "--once")
    for command in (["why", "--job", job], ["why", "n1"], ["history", "--job", job], ["status"]):
        text = cluster.gpucheck(*command).stdout
        assert "Xid 31" in text and f"job {job}" in text, (command, text)
    assert not cluster.drained("n1") and "Xid" not in cluster.gpucheck("why", "--job", other).stdout


def test_a_user_from_whom_slurm_hides_a_pause_is_told_so(make_cluster):
    cluster = make_cluster(nodes=1, MC_EXTRA_CONF="PrivateData=reservations")
    assert cluster.gpucheck("pause", "--for=1h").returncode == 0
    as_root = json.loads(cluster.gpucheck("status", "--json").stdout)
    assert len(as_root["overrides"]) == 1 and not as_root["overrides_hidden"]
    as_user = json.loads(cluster.run(sys.executable, "-c", STATUS_AS_NOBODY))
    assert (as_user["status"], as_user["overrides_hidden"], as_user["sweeper"]["acting"]) == (
        "unknown",
        True,
        None,
    )
    assert "there may be a pause" in " ".join(as_user["not_known"])
