"""What an imported nhc.conf adds to the prolog, as medians of interleaved runs.

On a simulated 8-GPU, 12-NIC node, which is given what the file's rules ask for so that it passes them.
"""

import argparse
import ctypes
import os
import pwd
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from slurm_gpucheck import api
from slurm_gpucheck.config import Config, host, toml
from slurm_gpucheck.config.amounts import amount
from slurm_gpucheck.demo.simulated.machine import Machine, build_nvml

BIN = Path(sys.executable).parent
PR_SET_CHILD_SUBREAPER = 36


def satisfy(machine, rules):
    node, mounts, users = machine.node, [], {user.pw_name: user.pw_uid for user in pwd.getpwall()}
    for pid, rule in enumerate(host.of_kind(rules, host.DaemonRule), 3000):
        node.process(pid, rule.name, users.setdefault(rule.user or "root", pid))
    for rule in host.of_kind(rules, host.MountRule):
        mounts.append(f"{(*rule.source, 'disk')[0]} {rule.path} {(*rule.type, 'ext4')[0]} rw 0 0")
        node.files[f"{rule.path}/file".lstrip("/")] = ""
    for rule in host.of_kind(rules, host.InterfaceRule):
        node.put(f"sys/class/net/{rule.name}", operstate="up")
    for rule in host.of_kind(rules, host.PortRule):
        port = f"sys/class/infiniband/{rule.name.replace(':', '/ports/')}"
        node.put(port, state="4: ACTIVE", phys_state="5: LinkUp", rate="400 Gb/sec")
    for rule in host.of_kind(rules, host.CpuRule):
        cpu = "processor\t: {}\nphysical id\t: {}\ncpu cores\t: {}\nflags\t\t: " + "flag " * 250
        cpus = (cpu.format(n, n % rule.sockets, rule.cores // rule.sockets) for n in range(rule.threads))
        node.put("proc", cpuinfo="\n\n".join(cpus))
        node.put("sys/devices/system/cpu", online=f"0-{rule.threads - 1}")
    for rule in host.of_kind(rules, host.MemoryRule):
        if rule.of == "ram" and rule.min_total:
            kilobytes = int(amount(rule.min_total)) >> 10
            node.put("proc", meminfo=f"MemTotal: {kilobytes} kB\nMemAvailable: {kilobytes} kB")
    node.put("proc", mounts="\n".join(mounts), loadavg="0.10 0.10 0.10 1/900 77")
    node.put("etc", passwd="\n".join(f"{name}:x:{uid}:" for name, uid in users.items()))
    machine.write()


def timed(env):
    """Its wall time, and the CPU time of all its processes."""
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([BIN / "gpucheck-hook", "prolog"], env=env, capture_output=True, check=True)
    wall = time.perf_counter() - began
    assert done.stdout + done.stderr == b"", done
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="an nhc.conf")
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a hook does not wait for its children
    imported = api.import_nhc(arguments.file).config
    rules = Config(toml.parse(imported)).host_rules
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        machine = Machine(folder / "node", build_nvml(folder / "lib"))
        satisfy(machine, rules)
        envs = []
        for label, text in (("without", ""), ("with", imported)):
            (folder / f"{label}.toml").write_text(text)
            own = {"GPUCHECK_CONFIG": f"{folder}/{label}.toml", "GPUCHECK_STATE_DIR": f"{folder}/{label}"}
            envs.append(machine.environment() | own | {"SLURMD_NODENAME": "n1", "SLURM_JOB_ID": "7"})
        runs = [[timed(env) for env in envs] for _ in range(arguments.runs)]
    for index, what in enumerate(("wall", "CPU")):
        without, with_rules = (1000 * median(run[column][index] for run in runs) for column in (0, 1))
        ratio = median(after[index] / before[index] for before, after in runs)
        print(f"{what}: {without:.1f} ms, and {with_rules:.1f} ms with {len(rules)} rules: ratio {ratio:.3f}")


if __name__ == "__main__":
    main()
