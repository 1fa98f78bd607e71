"""Following a node's error counters and its cards from one check to the next."""

import os

from slurm_gpucheck.model.results import GpuIdentity
from slurm_gpucheck.model.snapshot import Rise, Snapshot, WrongResult
from slurm_gpucheck.node.state import current_path_of
from slurm_gpucheck.node.state_format import LATCHED_COUNTERS, NodeState

KEPT_SECONDS = 86_400.0  # the longest window that a check can use
WRONG_RESULTS = "wrong-results.json"  # a file of the node's state, while it has any
_KEPT_RISES = 64


def counters_of(node: Snapshot) -> dict[str, int]:
    found: dict[str, int | None] = dict(node.host.edac)
    for gpu in node.gpus:
        own = {f"nvlink_{kind}": count for kind, count in gpu.nvlink_errors.items()}
        readings = own | gpu.counters | {"ecc_corrected": gpu.ecc_corrected, "pcie_replays": gpu.pcie_replays}
        found |= {f"{gpu.address}/{name}": count for name, count in readings.items()}
    for device in node.pci:
        found |= {f"{device.address}/aer_{severity}": count for severity, count in device.aer.items()}
    for port in node.network.ports:
        found |= {f"{port.name}/{name}": count for name, count in port.counters.items()}
    for interface in node.network.interfaces:
        found[f"{interface.name}/carrier_changes"] = interface.carrier_changes
    return {key: count for key, count in found.items() if count is not None}


def track_counters(state: NodeState, node: Snapshot, grace: float, overlapped: bool) -> dict[str, int]:
    """Records and returns the rises since the last reading.

    A counter that fell was reset, so it shows no fault.

    `overlapped`: another check saved while this one read, so a lower figure may just be an older one.
    """
    risen = {}
    for key, count in counters_of(node).items():
        latched = key.endswith(LATCHED_COUNTERS)
        unseen = (0, 0.0) if latched and not state.repaired else (count, node.uptime)
        before, then = state.counters.get(key, unseen)
        if count > before and (latched or then >= grace):  # links flap while they train
            risen[key] = count - before
            rise = Rise(min(then, node.uptime), node.uptime, risen[key])
            state.rises[key] = _thinned([*state.rises.get(key, ()), rise])
        if count >= before or not overlapped:
            state.counters[key] = (count, node.uptime)
    state.rises = {
        key: rises
        for key, rises in state.rises.items()
        if key.endswith(LATCHED_COUNTERS) or any(rise.end > node.uptime - KEPT_SECONDS for rise in rises)
    }
    return risen


def _thinned(rises: list[Rise]) -> list[Rise]:
    """Past the limit, the two neighbours that are closest in time become one."""
    if len(rises) <= _KEPT_RISES:
        return rises
    at = min(range(len(rises) - 1), key=lambda i: rises[i + 1].end - rises[i].start)
    joined = Rise(rises[at].start, rises[at + 1].end, rises[at].amount + rises[at + 1].amount)
    return [*rises[:at], joined, *rises[at + 2 :]]


def track_cards(state: NodeState, node: Snapshot) -> None:
    for gpu in (gpu for gpu in node.gpus if gpu.address and gpu.serial):
        state.cards[gpu.address] = GpuIdentity(gpu.address, gpu.serial, gpu.uuid or "", gpu.name or "")


def with_state(state: NodeState, node: Snapshot) -> Snapshot:
    rises = {key: tuple(rises) for key, rises in state.rises.items()}
    return node._replace(cards=tuple(state.cards.values()), rises=rises, wrong_results=_wrong_results())


def _wrong_results() -> tuple[WrongResult, ...]:
    if not os.path.exists(current_path_of(WRONG_RESULTS)):
        return ()
    from slurm_gpucheck.node import wrong_results  # few nodes need it

    return wrong_results.read()
