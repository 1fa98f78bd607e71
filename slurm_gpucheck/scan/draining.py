"""`scan --drain`."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Report, Status
from slurm_gpucheck.slurm.interface import Slurm


class Drains(NamedTuple):
    """What became of the nodes that failed."""

    drained: list[str]
    held_back: dict[str, str]  # each with what held it back: paused, silenced or breaker
    not_drained: dict[str, str]  # each with why


def drain_failed(config: Config, slurm: Slurm, reports: Sequence[Report]) -> Drains:
    drains = Drains([], {}, {})
    for report in (report for report in reports if report.status is Status.FAIL):
        try:
            node = slurm.node(report.node)
            if node.out_of_service:
                drains.not_drained[node.name] = f"it is out of service already: {node.reason}"
            else:
                slurm.drain([node.name], report.reason)
                drains.drained.append(node.name)
        except GpucheckError as error:
            drains.not_drained[report.node] = str(error)
    return drains
