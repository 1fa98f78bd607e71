"""Is the gate at work: in which mode, with a sweeper, and on every node?"""

from collections.abc import Iterator

from slurm_gpucheck.model.results import Status
from slurm_gpucheck.review.fleet import Fleet
from slurm_gpucheck.review.orders import NodeMode
from slurm_gpucheck.setup.diagnosis import Diagnosis, good, skipped, warning
from slurm_gpucheck.system.hostlist import fold

_START_SWEEPER = "systemctl enable --now gpucheck-sweeper  # on one host"


def diagnose_fleet(fleet: Fleet) -> Iterator[Diagnosis]:
    if any(each.mode != fleet.mode or each.enforced for each in fleet.orders.modes):
        yield good("mode", "; ".join(map(_in_words, fleet.orders.modes)))
    state = fleet.sweeper.describe(fleet.time)
    if fleet.sweeper.acting:
        yield good("sweeper", state)
    elif fleet.sweeper.host or any(outage.ours for outage in fleet.out):
        yield warning("sweeper", state, _START_SWEEPER)
    else:  # as during a roll-out, before anything is drained
        yield skipped("sweeper", state, _START_SWEEPER)
    for kind in ("blind", "silent"):
        unchecked = [each for each in fleet.unchecked if each.kind == kind]
        if unchecked:
            first = unchecked[0]
            message = f"jobs on {fold(each.node for each in unchecked)} are not fully gated: {first.message}"
            yield warning(f"{kind}-nodes", message, f"gpucheck doctor  # on {first.node}")
    warned = {each.node for each in fleet.warnings if each.status is Status.WARN}
    if warned:
        yield skipped("warnings", f"hooks have warned on {fold(warned)} in the last day", "gpucheck status")


def _in_words(mode: NodeMode) -> str:
    text = f"{mode.mode} on {mode.nodes}"
    return f"{text}, but enforce for {', '.join(mode.enforced)}" if mode.enforced else text
