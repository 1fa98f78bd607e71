"""Bringing a node's state and its own journal into the history, before a remedy can wipe them."""

from collections.abc import Sequence
from functools import partial

from slurm_gpucheck.history.model import Event, Evidence, Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.results import GpuIdentity, Status
from slurm_gpucheck.node.journal import Entry
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.node_tasks import NodeEvidence, ReadEvidence
from slurm_gpucheck.sweeper.offences import card_behind

_SECONDS = 90.0


def collect(
    context: Context, steps: Steps, nodes: Sequence[str], label: str
) -> dict[str, GpuIdentity | None]:
    """The nodes whose evidence is now saved, each with the card behind its latest failure."""
    cards = {}
    for node, answer in steps.each(nodes, ReadEvidence(), _SECONDS).items():
        if answer.value is None:
            continue
        if context.archive.write(partial(_save, node, answer.value, label, context.now())):
            failures = [e.finding for e in answer.value.journal if e.finding.status is Status.FAIL]
            cards[node] = card_behind(failures[-1], answer.value.gpus) if failures else None
    return cards


def _save(node: str, evidence: NodeEvidence, label: str, now: float, history: History) -> None:
    add_journal(node, evidence.journal, history)
    history.see_gpus(node, evidence.gpus, now)
    journal = [entry._asdict() | {"finding": entry.finding.to_json()} for entry in evidence.journal]
    history.add_evidence(Evidence(now, node, label, evidence.snapshot, journal))


def add_journal(node: str, entries: Sequence[Entry], history: History) -> None:
    """Adds what hooks found and the history lacks. What a test found is there already."""
    found = [Event.of(entry.finding, entry.time, node, "hook") for entry in entries if entry.phase != "deep"]
    if found:
        stored = history.events(nodes=[node], kinds=[Kind.FINDING], since=min(event.time for event in found))
        known = {(event.time, event.check, event.device) for event in stored}
        history.add(*(event for event in found if (event.time, event.check, event.device) not in known))
