"""The storm breaker. It has no state of its own: hooks, the sweeper and `status` all read it from Slurm."""

from collections import Counter
from collections.abc import Collection, Sequence

from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.breaker import BreakerSettings
from slurm_gpucheck.model.reason import Withheld
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.system.hostlist import expand

_BY_A_PERSON = ("held", "released", "burn-in")


def shareable_checks(config: Config) -> set[str]:
    """The fast checks that one cause can trip on many nodes. A broken GPU is that node's own."""
    return {name for name, check in all_checks().items() if not check.own_gpu} | set(config.commands)


def storms(
    settings: BreakerSettings,
    shareable: Collection[str],
    nodes: Sequence[Node],
    reservations: Sequence[Reservation],
    now: float,
) -> set[str]:
    """The checks that have reached the cap.

    A storm outlasts its window while its nodes are out and others still show the fault. Otherwise each
    window would drain another capful.
    """
    drained: Counter[str | None] = Counter()
    recent: Counter[str | None] = Counter()
    withheld = set()
    for node in nodes:
        if (reason := node.our_reason) and reason.word not in _BY_A_PERSON:
            drained[reason.check] += 1
            fresh = now - (node.reason_time or now) <= settings.window_seconds
            recent[reason.check] += fresh and not reason.is_retest
        elif node.comment and (held := Withheld.parse(node.comment)) and held.why == "breaker":
            withheld.add(held.reason.check)
    in_service = {node.name for node in nodes if not node.out_of_service}
    for fence in (reservation for reservation in reservations if reservation.causes):
        starting = len(in_service.intersection(expand(fence.nodes))) - fence.lent  # undrained for a moment
        for counts in (drained, recent):
            counts.update({check: max(0, min(count, starting)) for check, count in fence.causes.items()})
    cap = settings.cap(len(nodes))
    reached = {check for check in shareable if (drained if check in withheld else recent)[check] >= cap}
    return reached if settings.enabled else set()
