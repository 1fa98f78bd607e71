"""Does this machine have what the checks need?"""

import importlib.util
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.setup.diagnosis import Diagnosis, fault, good, warning
from slurm_gpucheck.setup.doctor_hooks import REINSTALL
from slurm_gpucheck.system.locations import rooted, state_dir

# Module -> the deep checks that need it, and its package. {cuda} is the driver's major CUDA version.
EXTRAS = {
    "cupy": (("memory", "compute", "bandwidth"), "cupy-cuda{cuda}x[ctk]"),
    "torch": (("nccl", "straggler", "train"), "torch"),
}
# Deep check -> the programs of which it needs one, and how to get one.
TOOLS = {
    "dcgm": (("dcgmi",), "install NVIDIA's datacenter-gpu-manager package"),
    "net": (("tcp_stream", "iperf3"), "apt-get install iperf3  # or dnf"),
    "rdma": (("ib_write_bw",), "apt-get install perftest  # or dnf"),
    "storage": (("fio",), "apt-get install fio  # or dnf"),
}


def has_gpus(node: Snapshot) -> bool:
    return bool(node.gpus) or any(device.kind == "gpu" for device in node.pci)


def diagnose_node(config: Config, node: Snapshot) -> Iterator[Diagnosis]:
    yield _state_folder()
    yield _kernel_log()
    yield _nvml(node)
    yield _bytecode()
    sweeper = config.section(SweeperSettings)
    if sweeper.command and not os.access(sweeper.command, os.X_OK):
        message = f"[sweeper] command {sweeper.command} cannot be run on this machine"
        yield warning("command", message, '[sweeper] command = "/path/on/nodes/to/gpucheck"')
    # The sweeper's suite skips what does not apply to a node, so nothing is missing there.
    idle = {"rdma"} if not node.network.ports else set()
    needed = set(sweeper.checks) - idle if has_gpus(node) else set(sweeper.checks) & {"storage"}
    yield from _extras(needed, node)
    yield from _tools(needed)


def _state_folder() -> Diagnosis:
    folder = state_dir()
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"?")
    except OSError as error:
        harm = (
            f"cannot write to {folder} ({error.strerror}): faults are not latched, and counters not followed"
        )
        if isinstance(error, PermissionError) and os.geteuid():
            return warning("state", f"this user {harm}", "sudo gpucheck doctor")
        fix = ["mkdir", "-p", folder] if isinstance(error, FileNotFoundError) else ["findmnt", "-DT", folder]
        return fault("state", harm, shlex.join(fix))
    return good("state", f"{folder} is writable")


def _kernel_log() -> Diagnosis:
    path = rooted("/dev/kmsg")
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        message = f"cannot read {path} ({error.strerror}), so Xids go unseen"
        if os.geteuid():
            return warning("kernel-log", f"this user {message}", "sudo gpucheck doctor")
        return fault("kernel-log", message, "give slurmd's container /dev/kmsg and CAP_SYSLOG")
    return good("kernel-log", f"{path} is readable")


def _nvml(node: Snapshot) -> Diagnosis:
    if node.gpus:
        return good("nvml", f"NVML shows {len(node.gpus)} GPUs on driver {node.driver.version}")
    if not has_gpus(node):
        return Diagnosis("nvml", Status.SKIP, "this machine has no NVIDIA GPU")
    why = node.driver.problem or "the driver does not answer"
    return fault(
        "nvml", f"the PCI bus has GPUs, but NVML shows none: {why}", "gpucheck check  # for the cause"
    )


def _bytecode() -> Diagnosis:
    for name in ("pynvml", "slurm_gpucheck.model.results"):
        spec = importlib.util.find_spec(name)
        if spec and spec.cached and not os.path.exists(spec.cached):
            return warning("bytecode", f"{spec.origin} is compiled again in every hook", REINSTALL)
    return good("bytecode", "hooks start from compiled bytecode")


def _extras(needed: set[str], node: Snapshot) -> Iterator[Diagnosis]:
    cuda = (node.driver.cuda or 13000) // 1000
    for module, (checks, package) in EXTRAS.items():
        fix = shlex.join([sys.executable, "-m", "pip", "install", package.format(cuda=cuda)])
        yield _presence(module, bool(importlib.util.find_spec(module)), checks, needed, fix)
    if importlib.util.find_spec("pyslurm"):
        yield good("pyslurm", "installed; the sweeper logs whether it works with this Slurm")
    else:
        yield Diagnosis("pyslurm", Status.SKIP, "not installed, so the sweeper uses Slurm's commands")


def _tools(needed: set[str]) -> Iterator[Diagnosis]:
    for check, (programs, fix) in TOOLS.items():
        found = next(filter(shutil.which, programs), None)
        yield _presence(found or programs[-1], bool(found), (check,), needed, fix)


def _presence(name: str, present: bool, checks: tuple[str, ...], needed: set[str], fix: str) -> Diagnosis:
    if present:
        return good(name, f"installed, for {', '.join(checks)}")
    if wanted := [check for check in checks if check in needed]:
        message = f"not installed, but [sweeper] checks has {', '.join(wanted)}: no proof, so no resume"
        return warning(name, message, fix)
    return Diagnosis(name, Status.SKIP, f"not installed; only for {', '.join(checks)}", fix)
