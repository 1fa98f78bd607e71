"""`scan --drain`, through the same door as every other drain."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.drain.door import Door, Outcome
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.reason import Withheld
from slurm_gpucheck.model.results import Report, Status
from slurm_gpucheck.slurm.interface import Slurm


class Drains(NamedTuple):
    """What became of the nodes that failed."""

    drained: list[str]
    held_back: dict[str, str]  # each with what held it back: paused, silenced or breaker
    not_drained: dict[str, str]  # each with why


def drain_failed(config: Config, slurm: Slurm, reports: Sequence[Report]) -> Drains:
    door, drains = Door(config, slurm), Drains([], {}, {})
    for report in (report for report in reports if report.status is Status.FAIL):
        try:
            decision = door.drain(report)
        except GpucheckError as error:
            drains.not_drained[report.node] = str(error)
            continue
        if decision.outcome is Outcome.DRAINED:
            drains.drained.append(report.node)
        elif decision.node.out_of_service:
            drains.not_drained[report.node] = f"it is out of service already: {decision.node.reason}"
        elif decision.outcome is Outcome.HELD_BACK:
            drains.held_back[report.node] = decision.why
        else:
            drains.not_drained[report.node] = "the sweeper is testing it"
    with suppress(SlurmError):  # a stale comment must not cost the scan its results
        _clear_withheld(door, slurm, [report for report in reports if report.status is not Status.FAIL])
    return drains


def _clear_withheld(door: Door, slurm: Slurm, reports: Sequence[Report]) -> None:
    """A node is no longer shown as held back once it passes the checks that it had failed."""
    passed = {report.node: _passed_checks(report) for report in reports}
    for node in slurm.nodes(list(passed)) if passed else ():
        withheld = Withheld.parse(node.comment)
        if withheld and withheld.reason.owed <= passed[node.name]:
            door.show_withheld(node, None)


def _passed_checks(report: Report) -> set[str]:
    """A fast check passes by saying nothing."""
    passes = {*report.judged, *(f.check for f in report.findings if f.status is Status.PASS)}
    return passes - {f.check for f in report.findings if f.status is not Status.PASS}
