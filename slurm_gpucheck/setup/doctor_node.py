"""Does this machine have what the checks need?"""

import errno
import importlib.util
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node.fast_checks import read_node
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.setup.diagnosis import AS_ROOT, REINSTALL, Diagnosis, fault, good, skipped, warning
from slurm_gpucheck.setup.doctor_tools import diagnose_tools
from slurm_gpucheck.system.files import MIB
from slurm_gpucheck.system.locations import find_program, rooted, state_dir

_LOW_SPACE_BYTES = 100 * MIB


@dataclass(frozen=True)
class DiagnoseNode(Task[list[Diagnosis]]):
    """The problems of a node, for a doctor that runs elsewhere."""

    def run(self, config: Config) -> list[Diagnosis]:
        return [diagnosis for diagnosis in diagnose_node(config, read_node(config)) if diagnosis.is_problem]


def has_gpus(node: Snapshot) -> bool:
    return bool(node.gpus) or any(device.kind == "gpu" for device in node.pci)


def diagnose_node(config: Config, node: Snapshot) -> Iterator[Diagnosis]:
    yield _state_folder()
    yield _kernel_log()
    yield _driver(node)
    yield _bytecode()
    sweeper = config.section(SweeperSettings)
    if sweeper.command and not os.access(sweeper.command, os.X_OK):
        message = f"[sweeper] command {sweeper.command} cannot be run on this machine"
        yield warning("command", message, '[sweeper] command = "/path/on/nodes/to/gpucheck"')
    yield from _site_commands(config, node)
    yield from diagnose_tools(config, node, has_gpus(node))


def _site_commands(config: Config, node: Snapshot) -> Iterator[Diagnosis]:
    for name, site in config.for_node(node.node).commands.items():
        if site.mode == "off" or not site.applies_to(node.node, node.system.hostname, {}):
            continue
        program = site.command[0]
        if find_program(program, site.env.get("PATH", "")):
            yield good("commands", f"[commands.{name}] can run {program}")
        else:
            message = f"[commands.{name}] needs {program}, which does not exist or cannot be run"
            yield fault(
                "commands", message, f"install {shlex.quote(program)}, or set `hosts` in [commands.{name}]"
            )


def _state_folder() -> Diagnosis:
    folder = state_dir()
    free_space = f"df -h {shlex.quote(folder)}  # and free some space there"
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"?")
    except OSError as error:
        message = (
            f"cannot write to {folder} ({error.strerror}): faults are not latched, and no history is kept"
        )
        if isinstance(error, PermissionError) and os.geteuid():
            return warning("state", f"this user {message}", AS_ROOT)
        if isinstance(error, FileNotFoundError):
            return fault("state", message, shlex.join(["mkdir", "-p", folder]))
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return fault("state", message, free_space)
        return fault("state", message, shlex.join(["findmnt", "-DT", folder]))
    free = shutil.disk_usage(folder).free
    if free < _LOW_SPACE_BYTES:
        return warning("state", f"the disk of {folder} has only {free // MIB} MiB free", free_space)
    return good("state", f"{folder} is writable")


def _kernel_log() -> Diagnosis:
    path = rooted("/dev/kmsg")
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        message = f"cannot read {path} ({error.strerror}), so the GPUs' logged errors go unseen"
        if os.geteuid():
            return warning("kernel-log", f"this user {message}", AS_ROOT)
        return fault("kernel-log", message, "give slurmd's container /dev/kmsg and CAP_SYSLOG")
    return good("kernel-log", f"{path} is readable")


def _driver(node: Snapshot) -> Diagnosis:
    """It is named after what it asks: `nvml` or `kfd`."""
    library = node.driver.library
    name = library.lower().removeprefix("the ")
    if node.gpus:
        return good(name, f"{library} shows {len(node.gpus)} GPUs on driver {node.driver.version}")
    if not has_gpus(node):
        return skipped(name, "this machine has no GPU that gpucheck can read")
    why = node.driver.problem or "the driver does not answer"
    return fault(
        name, f"the PCI bus has GPUs, but {library} shows none: {why}", "gpucheck check  # for the cause"
    )


def _bytecode() -> Diagnosis:
    for name in ("pynvml", "slurm_gpucheck.model.results"):
        spec = importlib.util.find_spec(name)
        if spec and spec.cached and not os.path.exists(spec.cached):
            return warning("bytecode", f"{spec.origin} is compiled again in every hook", REINSTALL)
    return good("bytecode", "hooks start from compiled bytecode")
