"""What the history can say of a fleet's outages, and what it cannot."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from slurm_gpucheck.history.model import OUTAGE_NOTES
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.incident import Stage
from slurm_gpucheck.model.text import clock
from slurm_gpucheck.review.stats.ledger import Ledger
from slurm_gpucheck.review.stats.spells import HeldGpu, Spells, held_gpus, node_spells
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.system.hostlist import fold

_MOST_NAMED = 200  # characters of a host list


class Record(NamedTuple):
    nodes: Sequence[Node]  # as Slurm shows them now
    spells: Spells
    held: Sequence[HeldGpu]
    begins: float | None  # None for an empty history
    complete_since: float | None  # before this, only our own drains were recorded
    under_test: Set[str]  # a test undrains a node behind a fence, so Slurm shows it in service

    @classmethod
    def read(cls, history: HistoryReader, nodes: Sequence[Node], since: float) -> "Record":
        notes = history.notes(OUTAGE_NOTES)
        begins = notes.get("begins") or history.query("SELECT min(time) FROM events")[0][0]
        nodes = [node for node in nodes if "future" not in node.states]
        spells = node_spells(history, [node.name for node in nodes], since)
        under_test = {name for name, each in history.incidents().items() if each.stage is Stage.TESTING}
        return cls(nodes, spells, held_gpus(history), begins, notes.get("complete_since"), under_test)

    def ledger(self, nodes: Sequence[Node]) -> Ledger:
        return Ledger({node.name: node.gpus for node in nodes}, self.spells, self.held)

    def gaps(self, since: float) -> Iterator[str]:
        """Each way in which the figures from `since` on may be off."""
        if self.begins and since < self.begins:
            yield f"The history begins at {clock(self.begins)}. The time before that counts as in service."
        if self.complete_since is None:
            yield "Only gpucheck's own drains are on record. The sweeper records a person's and Slurm's too."
        elif max(since, self.begins or 0) < self.complete_since - 60:
            yield f"A person's and Slurm's outages are on record only since {clock(self.complete_since)}."
        with_outages = set(self.spells.nodes.names)
        if gone := with_outages - {node.name for node in self.nodes}:
            yield f"Slurm no longer has {_named(gone)}, whose outages are left out."
        if uncounted := {node.name for node in self.nodes if not node.gpus} & with_outages:
            yield f"Slurm lists no GPU on {_named(uncounted)}, whose outages therefore cost no GPU-hours."
        on_record = self.spells.nodes_still_out() - gone
        out_now = {node.name for node in self.nodes if node.out_of_service}
        if unrecorded := out_now - on_record:
            yield f"The sweeper has not yet recorded the present outage of {_named(unrecorded)}."
        if returned := on_record - out_now - self.under_test:
            yield f"No return is on record for {_named(returned)}, so the outage counts until now."


def _named(nodes: set[str]) -> str:
    hosts = fold(nodes)
    return hosts if len(hosts) <= _MOST_NAMED else f"{len(nodes):,} nodes"
