"""What a review could not read from Slurm or from the nodes, in words."""

import os
from collections.abc import Iterable

from slurm_gpucheck.drain import extra
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.system.hostlist import fold

HIDDEN_RESERVATIONS = (
    "Slurm hides reservations from users (PrivateData), so there may be a pause, a silence or a sweeper "
    "that is not shown. Run this as root."
)


def reservations_are_hidden(slurm: Slurm) -> bool:
    return os.geteuid() != 0 and "reservations" in slurm.private_data()


def unfetched_findings(nodes: Iterable[Node]) -> list[str]:
    """A hook marks its node when it has found something, until the sweeper has fetched it."""
    names = [node.name for node in nodes if extra.note(node, extra.JOURNAL)]
    return [f"The sweeper has not yet fetched what hooks found on {fold(names)}."] if names else []
