"""The snapshot that a hook saves when it finds a fault.

Hooks run outside any job's cgroup. A step with no allocation runs inside one that may hide every GPU,
so the evidence that it collects would otherwise say nothing of them.
"""

import time
from contextlib import suppress
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node import fast_checks, state
from slurm_gpucheck.probes import saved

_FILE = "failure.json"


class Failure(NamedTuple):
    time: float
    snapshot: Snapshot


def save_failure(node: Snapshot) -> None:
    with suppress(OSError):
        state.write_file(_FILE, {"time": time.time(), "saved": saved.to_json(node)})


def last_failure() -> Failure | None:
    """The node as the last hook that found a fault saw it, in this boot or an earlier one."""
    try:
        data = state.read_file(_FILE)
        return Failure(float(data["time"]), saved.from_json(data["saved"]))
    except (OSError, GpucheckError, *state.DAMAGED):
        return None


def snapshot(config: Config) -> Snapshot:
    """The node now. Where GPUs are hidden, their part is that of this boot's last failure."""
    node, failure = fast_checks.read_node(config), last_failure()
    if failure and failure.snapshot.boot_id == node.boot_id and any(device.hidden for device in node.pci):
        then = failure.snapshot
        hidden_then = {device.address for device in then.pci if device.hidden}
        bus = tuple(device._replace(hidden=device.address in hidden_then) for device in node.pci)
        return node._replace(driver=then.driver, gpus=then.gpus, processes=then.processes, pci=bus)
    return node
