"""The one door: every drain and resume, whoever asks for it, is written by `Door._write`.

Slurm has no compare-and-set, so each node is read afresh just before its write.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.drain import breaker, extra, ownership
from slurm_gpucheck.drain.overrides import Overrides
from slurm_gpucheck.model.reason import Reason, Withheld
from slurm_gpucheck.model.results import WRONG_RESULT, Finding, Report, Word
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.system.hostlist import expand

NodeTest = Callable[[Node], bool]


class Outcome(Word):
    DRAINED = "drained"
    ALREADY_OUT = "already out"  # and its reason stays
    UNDER_TEST = "under test"  # the sweeper's test will see the fault
    HELD_BACK = "held back"


class Decision(NamedTuple):
    outcome: Outcome
    reason: Reason  # what the node was, or would have been, drained for
    node: Node  # as it was before
    why: str = ""  # what held it back: paused, silenced or breaker


class _Write(NamedTuple):
    reason: str | None  # None undrains
    extra: str | None = None  # None leaves the field alone
    clears_down: bool = False


class Door:
    """Any method may raise SlurmError."""

    def __init__(
        self,
        config: Config,
        slurm: Slurm,
        now: Callable[[], float] = time.time,
        before_writing: Callable[[], None] = lambda: None,
    ) -> None:
        """`before_writing` raises to forbid a write, as for a sweeper that another has replaced."""
        self.slurm, self.now, self.before_writing = slurm, now, before_writing
        self.breaker = breaker.Breaker(config)

    def drain(self, report: Report, own_fence: str = "") -> Decision:
        """Drains a node for a report's failures, or shows in its Comment what holds the drain back."""
        may_be_a_storm = any(self.breaker.applies_to(f.check, f.action) for f in report.failures)
        # Nodes first: one that a test has undrained by then is still in that test's fence.
        nodes = self.slurm.nodes() if may_be_a_storm else []
        reservations, now = self.slurm.reservations(), self.now()
        faults, why = self._not_held_back(
            report, Overrides.at(now, reservations), self.breaker.storms(nodes, reservations, now)
        )
        if not faults:
            reason, node = Reason.of(report), self.slurm.node(report.node)
            self.show_withheld(node, Withheld(why, reason))
            return Decision(Outcome.HELD_BACK, reason, node, why)
        reason = Reason.of(report._replace(findings=faults))
        fences = [r for r in reservations if r.is_fence and r.active and r.name != own_fence]
        node = self.slurm.node(report.node)
        if any(node.name in expand(fence.nodes) for fence in fences):
            return Decision(Outcome.UNDER_TEST, reason, node)
        return self._drain_for(node, reason)

    def _not_held_back(
        self, report: Report, overrides: Overrides, storms: Collection[str]
    ) -> tuple[tuple[Finding, ...], str]:
        """The failures that still drain, and why the others do not."""
        if overrides.paused:
            return (), "paused"
        silenced = overrides.silenced_on(report.node)
        heard = [failure for failure in report.failures if failure.check not in silenced]
        if not heard:
            return (), "silenced"
        capped = [f for f in heard if f.check in storms and self.breaker.applies_to(f.check, f.action)]
        return tuple(failure for failure in heard if failure not in capped), breaker.WHY

    def _drain_for(self, node: Node, reason: Reason) -> Decision:
        current = ownership.our_claim(node)
        if not node.out_of_service:
            self._write([node.name], _drain_with(node, reason))
            return Decision(Outcome.DRAINED, reason, node)
        if current is None or "down" in node.states:
            return Decision(Outcome.ALREADY_OUT, reason, node)
        if current.action and reason.action and current.action.rank < reason.action.rank:
            reason = reason.owing(current.owed)
            self._write([node.name], _drain_with(node, reason))
            return Decision(Outcome.DRAINED, reason, node)
        # Every test runs all the fast checks, so only a deep one has to be written down.
        # So has a wrong result, which a diskless node forgets, unless a release is about to clear it.
        seen_anyway = self.breaker.fast_checks
        if not current.is_still_latched:
            seen_anyway = seen_anyway - {WRONG_RESULT}
        if deep_debt := reason.owed - current.owed - seen_anyway:
            self._write([node.name], _drain_with(node, current.owing(deep_debt)))
        return Decision(Outcome.ALREADY_OUT, reason, node)

    def overrule(
        self, nodes: Sequence[Node], reason_for: Callable[[Node], Reason | None], force: bool = False
    ) -> list[str]:
        """A person's hold, release or burn-in, which no pause, silence or storm holds back.

        With `force` it takes over the drains that `nodes` showed, but none that was made since.
        """
        seen = {node.name: node.reason for node in nodes}

        def plan(node: Node) -> _Write | None:
            is_free = not node.out_of_service or ownership.our_claim(node) is not None
            is_forced = force and node.reason == seen[node.name] and "down" not in node.states
            reason = reason_for(node) if is_free or is_forced else None
            return _drain_with(node, reason) if reason else None

        return self._write_each(list(seen), plan)

    def keep_out(
        self, reasons: Mapping[str, Reason], is_ours: NodeTest, saved: Mapping[str, Reason] | None = None
    ) -> list[str]:
        """Gives nodes with an open incident their reasons. Returns those that have them now.

        `saved` has the reasons to keep in the Extra field, where they differ from those that are shown.
        """
        unchanged = []

        def plan(node: Node) -> _Write | None:
            if not is_ours(node):
                return None
            write = _drain_with(node, reasons[node.name], (saved or reasons)[node.name])
            if "drain" in node.states and node.reason == write.reason and write.extra is None:
                unchanged.append(node.name)
                return None
            return write

        return self._write_each(list(reasons), plan) + unchanged

    def open_for_test(self, names: Sequence[str], is_ours: NodeTest) -> list[str]:
        """Undrains fenced nodes, so that the test's job can start. DOWN goes too, as no person set it."""

        def plan(node: Node) -> _Write | None:
            return _Write(None, clears_down="down" in node.states) if is_ours(node) else None

        return self._write_each(names, plan) if not self._is_paused() else []

    def resume(self, names: Sequence[str], is_ours: NodeTest) -> list[str]:
        """Returns nodes that have passed to service."""
        if not names or self._is_paused():
            return []
        resumed = self._write_each(names, lambda node: _Write(None) if is_ours(node) else None)
        self.forget(resumed, lambda node: not node.out_of_service)
        return resumed

    def forget(self, names: Sequence[str], is_over: NodeTest) -> None:
        """Removes the copy of our reason from nodes whose incidents have ended."""
        self.set_note(names, extra.REASON, "", is_over)

    def set_note(self, names: Sequence[str], key: str, value: str, applies: NodeTest) -> None:
        by_text: dict[str, list[str]] = {}
        for node in self.slurm.nodes(names) if names else []:
            text = extra.with_note(node, key, value) if applies(node) else None
            if text is not None:
                by_text.setdefault(text, []).append(node.name)
        for text, group in by_text.items():
            self.before_writing()
            self.slurm.set_extra(group, text)

    def show_withheld(self, node: Node, withheld: Withheld | None) -> bool:
        """Sets or clears the node's Comment. False if someone else is using that field."""
        shown = Withheld.parse(node.comment)
        if node.comment and shown is None:
            return False
        if _verdict_of(shown) != _verdict_of(withheld):
            self.before_writing()
            self.slurm.set_comment(node.name, str(withheld or ""))
        return True

    def reboot(self, name: str, is_ours: NodeTest) -> bool:
        """The node stays drained."""
        if not is_ours(self.slurm.node(name)):
            return False
        self.before_writing()
        self.slurm.reboot(name)
        return True

    def power_up(self, names: Sequence[str]) -> None:
        """The nodes stay drained."""
        self.before_writing()
        self.slurm.power_up(names)

    def _is_paused(self) -> bool:
        return Overrides.at(self.now(), self.slurm.reservations()).paused

    def _write_each(self, names: Sequence[str], plan: Callable[[Node], _Write | None]) -> list[str]:
        """Nodes that get the same share one call. The rest are read again after each call."""
        written: list[str] = []
        while names:
            writes = {node.name: write for node in self.slurm.nodes(names) if (write := plan(node))}
            if not writes:
                break
            first = next(iter(writes.values()))
            group = [name for name, write in writes.items() if write == first]
            self._write(group, first)
            written += group
            names = [name for name, write in writes.items() if write != first]
        return written

    def _write(self, names: Sequence[str], write: _Write) -> None:
        self.before_writing()
        if write.reason is not None:
            self.slurm.drain(names, write.reason, write.extra)
        elif write.clears_down:
            self.slurm.revive(names)
        else:
            self.slurm.undrain(names)


def _drain_with(node: Node, reason: Reason, saved: Reason | None = None) -> _Write:
    return _Write(str(reason), extra.with_note(node, extra.REASON, str(saved or reason)))


def _verdict_of(withheld: Withheld | None) -> tuple[str, str, str | None] | None:
    """Figures in a fault's text move all the time, so the text is no part of the verdict."""
    return (withheld.why, withheld.reason.word, withheld.reason.check) if withheld else None
