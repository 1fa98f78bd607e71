"""One alarm for each storm, across restarts too."""

from collections.abc import Sequence

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.sweeper.context import Context, log

_TOPIC = "storms"  # the history's note, by check, of when its storm began


class StormAlarm:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._known = context.archive.read(lambda history: set(history.notes(_TOPIC)), set[str]())

    def follow(self, nodes: Sequence[Node], reservations: Sequence[Reservation]) -> None:
        """Sets the context's storms: those of the fast checks, which hooks run on every node."""
        context = self.context
        storms = context.door.breaker.storms(nodes, reservations, context.now()) & context.checks.can_storm
        context.storms = frozenset(storms)
        for check in sorted(storms - self._known):
            drained = [node.name for node in nodes if node.our_reason and node.our_reason.check == check]
            self._tell(
                Kind.STORM, check, f"hooks drain no more nodes for {check}, and remedies stop", drained
            )
        for check in sorted(self._known - storms):
            self._tell(Kind.STORM_OVER, check, f"hooks drain for {check} again", [])
        self._known = storms

    def _tell(self, kind: Kind, check: str, text: str, nodes: Sequence[str]) -> None:
        context, now = self.context, self.context.now()
        context.archive.keep({}, Event(now, "", kind, text, check))
        context.archive.write(
            lambda history: history.note(_TOPIC, {check: now if kind is Kind.STORM else None})
        )
        log.warning("%s", text)
        context.monitor.notify(kind.value, nodes, check, text)
