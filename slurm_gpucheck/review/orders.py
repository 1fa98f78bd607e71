"""People's standing orders, as `status` shows them: each node's mode, held GPUs and a rolling reboot."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.by_node import NodeConfigs, enforces
from slurm_gpucheck.drain import gpu_holds, rolling_reboot
from slurm_gpucheck.drain.overrides import Override
from slurm_gpucheck.model.gpu_hold import GpuHold
from slurm_gpucheck.model.text import clock
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.system.hostlist import fold


class NodeMode(NamedTuple):
    nodes: str  # a host list
    mode: str
    enforced: tuple[str, ...]  # under `observe`, the checks that drain all the same


class HeldGpu(NamedTuple):
    node: str
    hold: GpuHold
    is_node_closed: bool  # no holder has the GPU yet, so the whole node takes no job


class Orders(NamedTuple):
    modes: Sequence[NodeMode] = ()  # by the config on this host
    held_gpus: Sequence[HeldGpu] = ()
    reboot: rolling_reboot.Progress | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "modes": [mode._asdict() for mode in self.modes],
            "held_gpus": [
                {"node": held.node, **held.hold._asdict(), "node_closed": held.is_node_closed}
                for held in self.held_gpus
            ],
            "rolling_reboot": self.reboot._asdict() if self.reboot else None,
        }


def read_orders(
    config: Config, nodes: Sequence[Node], reservations: Sequence[Reservation], now: float
) -> Orders:
    by_name, guarded = {node.name: node for node in nodes}, gpu_holds.guarded(reservations)
    held = [
        HeldGpu(name, hold, name in guarded)
        for name, holds in sorted(gpu_holds.listed(reservations).items())
        for hold in holds
        if hold.until > now
    ]
    plan = rolling_reboot.current(reservations)
    return Orders(_modes(config, by_name), held, rolling_reboot.progress(plan, by_name) if plan else None)


def overrides_in_words(overrides: Sequence[Override]) -> Iterator[str]:
    """Checks that were silenced together share a sentence."""
    checks_by_scope = defaultdict(list)
    for override in overrides:
        if override.check:
            checks_by_scope[override.nodes, override.until].append(override.check)
        else:
            yield f"PAUSED until {clock(override.until)}"
    for (nodes, until), checks in checks_by_scope.items():
        verb = "is" if len(checks) == 1 else "are"
        where = f" on {nodes}" if nodes else ""
        yield f"{', '.join(checks)} {verb} SILENCED{where} until {clock(until)}"


def _modes(config: Config, nodes: Mapping[str, Node]) -> list[NodeMode]:
    configs, by_config = NodeConfigs(config), defaultdict(list)
    for name in nodes:
        by_config[configs.of(name)].append(name)
    by_mode: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for own, names in by_config.items():
        named = (*own.checks, *own.commands) if own.mode == "observe" else ()
        by_mode[own.mode, tuple(check for check in named if enforces(own, check))] += names
    return [NodeMode(fold(names), *mode) for mode, names in sorted(by_mode.items())]
