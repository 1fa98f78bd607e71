"""Bringing a node's state and its own journal into the history, before a remedy can wipe them."""

from collections.abc import Sequence

from slurm_gpucheck.history.model import Event, Evidence
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.node.fast_checks import report_of
from slurm_gpucheck.probes import saved
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.sweeper.context import Context

SECONDS = 90.0
_TOPIC = "journal"  # by node, the time of the last entry that the history has


def collect(context: Context, steps: Steps, nodes: Sequence[str], label: str) -> dict[str, str | None]:
    """The nodes that answered, each with the serial of the card behind its latest failure."""
    history, serials = context.history, {}
    for node, answer in steps.each(nodes, {"op": "evidence"}, SECONDS).items():
        if answer.problem:
            continue
        snapshot, journal = answer.value["snapshot"], answer.value["journal"]
        entries = [(entry["time"], Finding.from_json(entry["finding"]), entry["phase"]) for entry in journal]
        with history.transaction():
            known = history.noted(_TOPIC, node) or 0
            news = [(time, finding) for time, finding, phase in entries if time > known and phase != "deep"]
            history.add(*(Event.of(finding, time, node, "hook") for time, finding in news))
            history.note(_TOPIC, {node: max([known, *(time for time, _ in news)])})
            history.see_gpus(node, report_of(saved.from_json(snapshot), []).gpus, context.now())
            history.add_evidence(Evidence(context.now(), node, label, snapshot, journal))
        serials[node] = next((f.serial for _, f in reversed(news) if f.status is Status.FAIL), None)
    return serials
