"""One archive about a node, for a vendor's RMA."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.registry import all_deep_checks
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.remote.task import R, Task
from slurm_gpucheck.review.bug_report import SECONDS, RunBugReport
from slurm_gpucheck.review.bundle import Dossier, archive, contents
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.review.readings import ReadHardware, Reading
from slurm_gpucheck.system import hostlist
from slurm_gpucheck.system.files import write_bytes
from slurm_gpucheck.system.locations import node_name

# Their messages name users' processes or paths.
_CHECKS_ABOUT_USERS = {
    "leftover-process", "mounts", "storage", "ingest", "adopted", "free-space", "file-server",
    "kernel-stall", "stuck-process", "host-file", "host-daemon", "host-socket", "host-user-process",
    "out-of-memory",
}  # fmt: skip
_MOST_ROWS = 5000
_READ_SECONDS = 90.0


class BundleResult(NamedTuple):
    node: str
    path: Path
    files: Sequence[str]  # the names in the archive
    not_known: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "node": self.node,
            "path": str(self.path.absolute()),
            "files": list(self.files),
            "not_known": list(self.not_known),
        }


def bundle(
    node: str,
    output: str | os.PathLike[str] | None = None,
    *,
    bug_report: bool = True,
    config: Config | None = None,
) -> BundleResult:
    """Writes the archive, by default as gpucheck-NODE-TIME.tar.gz. It works with the GPU or the node dead.

    With `bug_report`, it runs nvidia-bug-report.sh or amd-smi where the node has it, which can take minutes.
    """
    if hostlist.expand(node) != [node]:
        raise GpucheckError("name one node")
    config, now = config or load_config(), time.time()
    with OptionalHistory() as history:
        readings = [Reading.from_history(each) for each in history.read(lambda reader: reader.evidence(node))]
        events = history.read(lambda reader: reader.events(nodes=[node], limit=_MOST_ROWS))
        cards = history.read(lambda reader: reader.gpus(node))
        measurements = history.read(lambda reader: reader.measurements(nodes=[node], limit=_MOST_ROWS))
    not_known = [history.problem] if history.problem else []
    try:
        readings = [*_run_on(node, ReadHardware(), _READ_SECONDS, config), *readings]
    except GpucheckError as error:
        if not readings and not events:
            raise GpucheckError(
                f"the history has nothing on {node}, and it cannot be read now: {error}"
            ) from None
        not_known.append(f"The node cannot be read now, so all is from the history: {error}")
        bug_report = False
    readings.sort(key=lambda reading: (reading.label != "now", -reading.time))
    if readings and all(reading.gpus_hidden for reading in readings):
        not_known.append(f"Slurm hides the GPUs, so their counters are missing. Run this on {node} itself.")

    built_in = {name for name, check in all_checks().items() if check.built_in}
    built_in |= {name for name, check in all_deep_checks(config).items() if check.built_in}
    hardware_checks = built_in - _CHECKS_ABOUT_USERS
    files = contents(Dossier(node, cards, readings, events, measurements), hardware_checks)
    try:
        if bug_report:
            files |= _run_on(node, RunBugReport(), SECONDS + _READ_SECONDS, config)
    except GpucheckError as error:
        not_known.append(f"The vendor's own report is left out: {error}")
    name = f"gpucheck-{node}-{time.strftime('%Y%m%d-%H%M%S')}"
    path = Path(output or f"{name}.tar.gz")
    write_bytes(path, archive(name, files, now))
    return BundleResult(node, path, list(files), not_known)


def _run_on(node: str, task: Task[R], seconds: float, config: Config) -> R:
    if node == node_name():
        return task.run(config)
    if not connect(config).node(node).answers:
        raise GpucheckError("it is down, or does not answer")
    answer = Steps(config).each([node], task, seconds)[node]
    if answer.value is None:
        raise GpucheckError(answer.problem)
    return answer.value
