"""What the fast checks' counters and the kernel's log show after the load that they did not before."""

from collections.abc import Iterator, Sequence

from slurm_gpucheck.checks.registry import fail, warn
from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.results import WRONG_RESULT, Action, Finding, Status
from slurm_gpucheck.model.snapshot import Gpu, KernelEvent, KernelLog, Snapshot
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.node.tracking import counters_of

# Their own fast checks judge these by rate; a rise under a short load is worth a look at any size.
_LINK_COUNTERS = (
    "pcie_replays",
    "nvlink_replay",
    "nvlink_recovery",
    "nvlink_crc",
    "aer_correctable",
    "pcie_rollovers",
    "ras/xgmi_wafl/ce_count",
)
# The fast checks that load can trip, beside those of a GPU itself.
_CHECKS_OF_THE_NODE = ("aer", "nvlink", "driver-hang", "edac", "amd-xgmi", "amd-reset")


def changes(config: Config, profile: Profile, before: Snapshot, loaded: Sequence[Gpu]) -> Iterator[Finding]:
    """Reads the node again. GPUs that were not loaded are left out, as they may be running someone's job."""
    after, addresses = fast_checks.read_node(config), {gpu.address for gpu in loaded}
    others = {gpu.address for gpu in before.gpus} - addresses
    for finding in _new_faults(Runner(config), profile, before, after):
        if finding.device not in others:
            yield finding._replace(message=f"{finding.message} under load")
    earlier = counters_of(before)
    rises = {key: count - earlier.get(key, count) for key, count in counters_of(after).items()}
    for gpu in after.gpus:
        if gpu.address in addresses:
            yield from _risen_counters(gpu, rises, config.section(DeepSettings).corrected_ecc_limit)


def _new_faults(runner: Runner, profile: Profile, before: Snapshot, after: Snapshot) -> list[Finding]:
    names = {name for name, check in runner.checks.items() if check.own_gpu or name in _CHECKS_OF_THE_NODE}
    names.discard("ecc-rate")  # it has its own limit under load
    names.discard(WRONG_RESULT)  # the check that has just found one reports it
    old = runner.judge(before._replace(kernel=KernelLog()), profile, names)
    known = {(finding.check, finding.device) for finding in old}
    new = runner.judge(after._replace(kernel=_new_events(before.kernel, after.kernel)), profile, names)
    return [f for f in new if f.status in (Status.WARN, Status.FAIL) and (f.check, f.device) not in known]


def _new_events(before: KernelLog, after: KernelLog) -> KernelLog:
    def key(event: KernelEvent) -> tuple[str, str, int, str]:
        return event.kind, event.address, event.code, event.variant

    counted = {key(event): event.times for event in before.events}
    events = (event._replace(fresh=event.times - counted.get(key(event), 0)) for event in after.events)
    return KernelLog(tuple(event for event in events if event.fresh > 0))


def _risen_counters(gpu: Gpu, rises: dict[str, int], ecc_limit: int) -> Iterator[Finding]:
    corrected = rises.get(f"{gpu.address}/ecc_corrected", 0)
    if corrected > 0:
        verdict = fail if corrected >= ecc_limit else warn
        text = f"corrected {counted(corrected, 'ECC error')} under load, limit {ecc_limit:,}"
        yield verdict(gpu, text, Action.INSPECT)._replace(check="memory")
    errors = {name: rises.get(f"{gpu.address}/{name}", 0) for name in _LINK_COUNTERS}
    if risen := [f"{name} +{count:,}" for name, count in errors.items() if count > 0]:
        yield warn(gpu, f"link errors under load: {', '.join(risen)}")._replace(check="bandwidth")
