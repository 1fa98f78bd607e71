"""The cluster as one pass of the sweeper sees it."""

import queue
from collections.abc import Callable, Mapping, Sequence, Set
from typing import NamedTuple

from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.situation import Situation
from slurm_gpucheck.sweeper.workers import Workers

Amendment = Callable[[Incident, Situation], Incident]


class View(NamedTuple):
    context: Context
    workers: Workers
    at: Situation
    nodes: Mapping[str, Node]
    reservations: Sequence[Reservation]
    incidents: Mapping[str, Incident]  # the open ones
    busy: Set[str]  # nodes in a fence or in other work
    reserved: Mapping[str, Reservation]  # by node, someone else's reservation
    amendments: "queue.SimpleQueue[tuple[str, Amendment]]"  # by node; the next pass applies them

    def free_incidents(self) -> dict[str, Incident]:
        """Those whose nodes are in no work, not even work that began in this pass."""
        busy = self.busy | self.workers.nodes_in()
        return {
            name: each for name, each in self.incidents.items() if name not in busy and name in self.nodes
        }
