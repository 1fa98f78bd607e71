"""The printable report of nodes' burn-ins."""

import os
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.history.schema import HistoryError
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Status, worst
from slurm_gpucheck.review import acceptance_page, optional_history
from slurm_gpucheck.review.acceptance import BurnInRecord, burnt_in_nodes, latest_burn_in
from slurm_gpucheck.system import hostlist
from slurm_gpucheck.system.files import write_bytes


class AcceptanceResult(NamedTuple):
    path: Path
    nodes: Sequence[BurnInRecord]

    @property
    def status(self) -> Status:
        """A pass only if every node has passed."""
        return worst((record.status for record in self.nodes), needs_proof=True)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "status": self.status.value,
            "path": str(self.path.absolute()),
            "nodes": [record.to_json() for record in self.nodes],
        }


def acceptance(
    nodes: str = "", output: str | os.PathLike[str] = "gpucheck-acceptance.html"
) -> AcceptanceResult:
    """Writes a page on the latest burn-in of each node of a host list, or of all nodes that have had one."""
    try:
        with closing(HistoryReader()) as reader:
            if not reader.exists:
                raise GpucheckError(optional_history.absent())
            names = hostlist.expand(nodes) or sorted(burnt_in_nodes(reader), key=hostlist.natural_order)
            records = [latest_burn_in(reader, name) for name in names]
    except HistoryError as error:
        raise HistoryError(optional_history.unreadable(error)) from None
    if not records:
        raise GpucheckError("no burn-in is on record; `gpucheck burn-in NODES` starts one")
    write_bytes(output, acceptance_page.render(records, time.time()).encode(errors="replace"))
    return AcceptanceResult(Path(output), records)
