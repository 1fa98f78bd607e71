"""What a job finds on its GPUs, and what it leaves."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, unknown, warn
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.model.snapshot import Gpu, Process
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.probes.processes import NAME_LENGTH
from slurm_gpucheck.system.files import MIB

_FIRST_USER_ID = 1000
_DAEMONS = (
    "nvidia-persistenced",
    "nv-fabricmanager",
    "nv-hostengine",
    "dcgm-exporter",
    "nvidia-imex",
    "nvidia-cuda-mps-server",
    "nvidia-cuda-mps-control",
    "Xorg",
    "gnome-shell",
)
# Units that start people's work, so that lying in one says nothing.
_LAUNCHERS = ("slurm", "ssh", "cron", "atd", "docker", "containerd", "libpod", "getty")


@check("leftover-process", flickers=True)
def leftover_process(
    node: Snapshot,
    profile: Profile,
    *,
    spare: tuple[str, ...] = setting(_DAEMONS, "Names of system daemons that may hold a GPU."),
) -> Iterator[Finding]:
    """Nothing holds the job's own GPUs but live jobs and system daemons. Skipped under MIG."""
    processes = {process.pid: process for process in node.processes}
    for gpu in _should_be_free(node):
        for pid in gpu.pids:
            process = processes.get(pid)
            if process is None:
                yield unknown(gpu, f"is held by pid {pid}, which could not be examined")
            elif _is_left_over(process, node, spare):
                name = f" '{one_line(process.name, 40)}'" if process.name else ""
                owner = f" of job {process.job}" if process.job else ""
                held = fail(gpu, f"is held by pid {pid}{name}{owner}", Action.RECHECK)
                yield held._replace(job=process.job)


@check("leftover-memory", about_gpus=True, flickers=True)
def leftover_memory(
    node: Snapshot,
    profile: Profile,
    *,
    max_mib: int = setting(1024, "Beyond the driver's own reserve. Our choice.", least=1),
) -> Iterator[Finding]:
    """No memory of the job's own GPUs is held by no process. It only warns where the host shares it."""
    unexplained = {process.pid for process in node.processes if not _is_daemon(process, _DAEMONS)}
    for gpu in _should_be_free(node):
        mib = (gpu.unowned_bytes or 0) // MIB
        if mib > max_mib and not node.is_in_use(gpu) and unexplained.isdisjoint(gpu.pids):
            verdict = warn if gpu.shares_host_memory else fail
            yield verdict(gpu, f"has {mib:,} MiB in use by no process", Action.RESET)


def _should_be_free(node: Snapshot) -> tuple[Gpu, ...]:
    if any(gpu.mig_mode for gpu in node.gpus):  # Slurm then numbers slices, not GPUs
        return ()
    if node.phase == "deep":
        return node.gpus
    return node.gpus_of(node.job.gpus) if node.job else ()


def _is_left_over(process: Process, node: Snapshot, spare: tuple[str, ...]) -> bool:
    if process.job and node.job and process.job == node.job.id:
        return node.phase == "epilog"
    if process.job:
        return process.job_alive is False
    return not _is_daemon(process, spare)


def _is_daemon(process: Process, spare: tuple[str, ...]) -> bool:
    name = process.name or ""
    system_user = process.uid is not None and process.uid < _FIRST_USER_ID
    service = "/system.slice" in process.cgroup and not any(unit in process.cgroup for unit in _LAUNCHERS)
    if any(name == daemon[:NAME_LENGTH] for daemon in spare):  # anyone can take a daemon's name
        return system_user or service
    return system_user and service and not name.startswith("python")


@check("job-changes")
def job_changes(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The epilog lists the error counters that rose during the job. Other checks judge them."""
    if node.job and node.job.changes:
        lines = tuple(f"{key.replace('/', ' ')} +{amount}" for key, amount in node.job.changes.items())
        more = f" and {len(lines) - 4} more" if len(lines) > 4 else ""
        message = f"during job {node.job.id}: {', '.join(lines[:4])}{more}"
        yield Finding("", Status.PASS, message, evidence=lines, job=node.job.id)
