"""What the fast checks' counters and the kernel's log show after the load that they did not before."""

from collections.abc import Collection, Iterator

from slurm_gpucheck.checks.registry import fail, warn
from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.snapshot import KernelLog, Snapshot
from slurm_gpucheck.node.tracking import counters_of

# Their own fast checks judge these by rate; a rise under a short load is worth a look at any size.
_WATCHED = ("pcie_replays", "nvlink_replay", "nvlink_recovery", "nvlink_crc", "aer_correctable")
_SHARED = ("aer", "nvlink", "driver-hang", "edac")


def changes(
    before: Snapshot,
    after: Snapshot,
    tested: Collection[str],
    runner: Runner,
    profile: Profile,
    ecc_limit: int,
) -> Iterator[Finding]:
    """`tested` holds addresses: other GPUs may be running someone's job."""
    others = {gpu.address for gpu in before.gpus} - set(tested)
    old = {event[:4]: event.times for event in before.kernel.events}
    events = tuple(
        e._replace(fresh=new) for e in after.kernel.events if (new := e.times - old.get(e[:4], 0)) > 0
    )
    names = {name for name, check in runner.checks.items() if check.own_gpu or name in _SHARED} - {"ecc-rate"}
    known = {(f.check, f.device) for f in runner.judge(before._replace(kernel=KernelLog()), profile, names)}
    for found in runner.judge(after._replace(kernel=KernelLog(events)), profile, names):
        new_fault = found.status in (Status.WARN, Status.FAIL) and (found.check, found.device) not in known
        if new_fault and found.device not in others:
            yield found._replace(message=f"{found.message} under load")

    earlier = counters_of(before)
    rises = {key: count - earlier.get(key, count) for key, count in counters_of(after).items()}
    for gpu in (gpu for gpu in after.gpus if gpu.address in tested):
        if (corrected := rises.get(f"{gpu.address}/ecc_corrected", 0)) > 0:
            text = f"corrected {corrected:,} ECC error(s) under load, limit {ecc_limit:,}"
            yield (fail if corrected >= ecc_limit else warn)(gpu, text, Action.INSPECT)._replace(
                check="memory"
            )
        if risen := [
            f"{name} +{n:,}" for name in _WATCHED if (n := rises.get(f"{gpu.address}/{name}", 0)) > 0
        ]:
            yield warn(gpu, f"link errors under load: {', '.join(risen)}")._replace(check="bandwidth")
