"""What a job finds on its GPUs, and what it leaves."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, unknown
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.model.snapshot import Process
from slurm_gpucheck.model.text import one_line

_FIRST_USER_ID = 1000
_DAEMONS = (
    "nvidia-persistenced", "nv-fabricmanager", "nv-hostengine", "dcgm-exporter", "nvidia-imex",
    "nvidia-cuda-mps-server", "nvidia-cuda-mps-control", "Xorg", "gnome-shell",
)  # fmt: skip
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
    if any(gpu.mig_mode for gpu in node.gpus):  # Slurm then numbers slices, not GPUs
        return
    processes = {process.pid: process for process in node.processes}
    for gpu in node.gpus if node.phase == "deep" else node.gpus_of(node.job.gpus if node.job else ()):
        for pid in gpu.pids:
            process = processes.get(pid)
            if process is None:
                yield unknown(gpu, f"is held by pid {pid}, which could not be examined")
            elif _is_left_over(process, node, spare):
                name = f" '{one_line(process.name, 40)}'" if process.name else ""
                owner = f" of job {process.job}" if process.job else ""
                yield fail(gpu, f"is held by pid {pid}{name}{owner}", Action.RECHECK)._replace(
                    job=process.job
                )


def _is_left_over(process: Process, node: Snapshot, spare: tuple[str, ...]) -> bool:
    if process.job and node.job and process.job == node.job.id:
        return node.phase == "epilog"
    if process.job:
        return process.job_alive is False
    name = process.name or ""
    system_user = process.uid is not None and process.uid < _FIRST_USER_ID
    service = "/system.slice" in process.cgroup and not any(unit in process.cgroup for unit in _LAUNCHERS)
    if any(name == daemon[:15] for daemon in spare):  # anyone can take a daemon's name
        return not (system_user or service)
    return not (system_user and service) or name.startswith("python")


@check("job-changes")
def job_changes(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The epilog lists the error counters that rose during the job. Other checks judge them."""
    if node.job and node.job.changes:
        lines = tuple(f"{key.replace('/', ' ')} +{amount}" for key, amount in node.job.changes.items())
        more = f" and {len(lines) - 4} more" if len(lines) > 4 else ""
        message = f"during job {node.job.id}: {', '.join(lines[:4])}{more}"
        yield Finding("", Status.PASS, message, evidence=lines, job=node.job.id)
