"""The storm breaker. It has no state of its own: hooks, the sweeper and `status` all read it from Slurm."""

from collections import Counter
from collections.abc import Sequence

from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.breaker import BreakerSettings
from slurm_gpucheck.drain import extra, fence_name
from slurm_gpucheck.model.reason import TESTING, Reason, Withheld
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.node import boot_proof
from slurm_gpucheck.slurm.model import Node, Reservation

WHY = "breaker"  # in the comment of a node that it holds back
ADOPTED = "adopted"  # stands for the check in a reason that `[sweeper] adopt` has made ours


class Breaker:
    def __init__(self, config: Config) -> None:
        self.settings = config.section(BreakerSettings)
        self.fast_checks = {*all_checks(), *config.commands}
        self._own_gpu = {name for name, check in all_checks().items() if check.own_gpu}

    def applies_to(self, check: str, action: Action | None) -> bool:
        """Whether one cause can give this fault on many nodes. A broken GPU is that node's own fault."""
        if not self.settings.enabled or check in self._own_gpu or check in (boot_proof.CHECK, ADOPTED):
            return False
        return check in self.fast_checks or action not in (Action.RESET, Action.RMA)

    def storms(self, nodes: Sequence[Node], reservations: Sequence[Reservation], now: float) -> set[str]:
        """The checks that have reached the cap.

        A storm outlasts its window while its nodes are out and others still show the fault. Otherwise
        each window would drain another capful. One rack's switch is no storm: no job can run on that rack.
        """
        drained: Counter[str] = Counter()
        recent: Counter[str] = Counter()
        still_showing, far_ends = set(), 0
        for node in nodes:
            if not (node.reason or node.comment):
                continue
            reason = node.our_reason
            if reason and reason.check and self._counts(node, reason):
                if _is_far_end(node, reason) and far_ends < self.settings.rack_nodes:
                    far_ends += 1
                    continue
                drained[reason.check] += 1
                age = now - (node.reason_time or now)
                if age <= self.settings.window_seconds and not reason.is_retest:
                    recent[reason.check] += 1
            elif node.comment and (withheld := Withheld.parse(node.comment)) and withheld.why == WHY:
                still_showing.add(withheld.reason.check)
        starting = self._undrained_for_a_test(nodes, reservations)
        drained.update(starting)
        recent.update(starting)
        cap = self.settings.cap(len(nodes))
        outlasting = {check for check, count in drained.items() if count >= cap and check in still_showing}
        return outlasting | {check for check, count in recent.items() if count >= cap}

    def _counts(self, node: Node, reason: Reason) -> bool:
        """A hold, a release or a burn-in is no fault."""
        if reason.word == TESTING:
            reason = extra.saved_reason(node) or reason
        is_a_fault = reason.action is not None or reason.word == TESTING
        return is_a_fault and self.applies_to(reason.check or "", reason.action)

    def _undrained_for_a_test(
        self, nodes: Sequence[Node], reservations: Sequence[Reservation]
    ) -> Counter[str]:
        counts: Counter[str] = Counter()
        fences = [reservation for reservation in reservations if reservation.is_fence]
        fenced = {name for fence in fences for name in fence.node_names}
        in_service = {node.name for node in nodes if node.name in fenced and not node.out_of_service}
        for fence in fences:
            undrained = len(in_service & fence.node_names) - fence_name.lent_count(fence)
            for check, count in fence_name.recent_drains(fence).items():
                if undrained > 0 and self.applies_to(check, None):
                    counts[check] += min(count, undrained)
        return counts


def _is_far_end(node: Node, reason: Reason) -> bool:
    if reason.word == TESTING:
        reason = extra.saved_reason(node) or reason
    return reason.far_end is not None
