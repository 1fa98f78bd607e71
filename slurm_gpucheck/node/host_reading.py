"""Reading the host: what the node's rules ask for, and the little that every node is judged by."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from slurm_gpucheck.config import host as rules
from slurm_gpucheck.config.host import Rule, of_kind
from slurm_gpucheck.model.host import HostReading, Unmet
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node import state
from slurm_gpucheck.node.host_paths import Paths
from slurm_gpucheck.node.state_format import NodeState
from slurm_gpucheck.probes import blocking, host, mounts, nvme, resources
from slurm_gpucheck.system.locations import rooted

SHARED_MEMORY = "/dev/shm"
THOROUGH_PHASES = ("periodic", "deep")  # no job waits for these
LOCKS = "readings"  # a folder of the node's state
_SLOW_RULES = (
    rules.UnitRule, rules.SocketRule, rules.UserProcessRule, rules.KswapdRule, rules.ClockRule, rules.DmiRule,
)  # fmt: skip
_CHECK_OF_READING = {"daemons": "host-daemon", "ports": "host-port", "waiting": "stuck-process"}


def start(
    node_rules: tuple[Rule, ...], phase: str, memory: NodeState, is_second_look: bool, has_all_ports: bool
) -> Callable[[Snapshot, float], Snapshot]:
    """Call the result with a snapshot and a deadline. What is learnt on the way goes into `memory`.

    A second look only confirms faults that can flicker, so it leaves mounts and files alone.
    With `has_all_ports`, the snapshot will hold every RDMA port, and they need not be read again.
    """
    if is_second_look:
        node_rules = tuple(rule for rule in node_rules if "path" not in vars(rule))
    paths = Paths(node_rules, memory.events if phase in THOROUGH_PHASES and not is_second_look else [])
    readings: dict[str, Callable[[], Any]] = {**paths.readings(), **_searches(node_rules, phase, memory)}
    asks_for_ports = bool(of_kind(node_rules, rules.PortRule))
    if asks_for_ports and not has_all_ports:
        readings["ports"] = resources.port_rates
    finish_readings = blocking.start(readings, state.path_of(LOCKS))
    at_once = _read_at_once(node_rules, phase, memory)

    def finish(node: Snapshot, deadline: float) -> Snapshot:
        values, problems = finish_readings(deadline)
        node = paths.added_to(node._replace(system=at_once), values, problems)
        unmet = [Unmet(*row) for name in values if name.startswith("host-") for row in values[name]]
        if "daemons" in values:
            unmet += _unmet_daemons(of_kind(node_rules, rules.DaemonRule), values["daemons"], memory)
        if asks_for_ports and has_all_ports and not node.network.problem:
            values["ports"] = {
                f"{port.device}:{port.number}": (port.rate or float("inf")) if port.is_active else 0.0
                for port in node.network.ports
            }
        system = node.system._replace(
            unmet=(*node.system.unmet, *unmet),
            port_rates=values.get("ports"),
            stuck=_stuck(memory, values["waiting"], node.uptime) if "waiting" in values else {},
            problems={
                _CHECK_OF_READING.get(name, name): why for name, why in problems.items() if "/" not in name
            },
        )
        return node._replace(system=system)

    return finish


def _read_at_once(node_rules: tuple[Rule, ...], phase: str, memory: NodeState) -> HostReading:
    """None of this can block."""
    loads, space = of_kind(node_rules, rules.LoadRule), {}
    needs_cpus = of_kind(node_rules, rules.CpuRule) or any(
        rule.per_socket or rule.per_core or rule.per_thread for rule in loads
    )
    with suppress(OSError):
        space[SHARED_MEMORY] = mounts.space_of(rooted(SHARED_MEMORY))
    return HostReading(
        hostname=host.hostname(),
        space=space,
        memory=resources.memory(),
        cpus=_cpus(phase, memory) if needs_cpus else {},
        load=resources.load() if loads else (),
        links=_links(of_kind(node_rules, rules.InterfaceRule), memory),
        drives=tuple(nvme.drives()),
    )


def _cpus(phase: str, memory: NodeState) -> dict[str, int]:
    """A prolog trusts the last count while the same CPUs are online."""
    online = resources.online_cpus()
    if phase in THOROUGH_PHASES or not online or online not in memory.cpus:
        try:
            memory.cpus = {online: resources.cpus()}
        except OSError:  # a container may have no /proc/cpuinfo
            return {}
    return memory.cpus[online]


def _links(interface_rules: list[rules.InterfaceRule], memory: NodeState) -> dict[str, str]:
    if not interface_rules:
        return {}
    present, links = resources.interfaces(), {}
    for pattern in (rule.name for rule in interface_rules):
        fitting = [pattern] if pattern in present else _names_like(pattern, present)
        if not fitting:
            links[pattern] = "missing"
        elif any(map(resources.is_link_up, fitting)):
            links[pattern] = "up"
            memory.links_seen_up = sorted({*memory.links_seen_up, pattern})
        else:
            links[pattern] = "went down" if pattern in memory.links_seen_up else "down"
    return links


def _names_like(pattern: str, names: list[str]) -> list[str]:
    from slurm_gpucheck.model.patterns import matches

    return [name for name in names if matches(pattern, name)]


def _searches(node_rules: tuple[Rule, ...], phase: str, memory: NodeState) -> dict[str, Callable[[], Any]]:
    readings: dict[str, Callable[[], Any]] = {}
    daemon_rules = of_kind(node_rules, rules.DaemonRule)
    if any(phase in THOROUGH_PHASES or not _is_still_running(rule, memory) for rule in daemon_rules):
        readings["daemons"] = partial(
            _find_daemons, daemon_rules, [pid for pid, _ in memory.daemons.values()]
        )
    if phase in THOROUGH_PHASES:
        readings["waiting"] = resources.waiting_processes
        if any(isinstance(rule, _SLOW_RULES) for rule in node_rules):
            from slurm_gpucheck.node import host_searches

            readings |= host_searches.readings(node_rules)
    return readings


def _key_of(rule: rules.DaemonRule) -> str:
    return f"{rule.name} {rule.program} {rule.command_line} {rule.user}"


def _is_still_running(rule: rules.DaemonRule, memory: NodeState) -> bool:
    """Spares a prolog the search, and the child that it needs."""
    pid, identity = memory.daemons.get(_key_of(rule), (0, ""))
    return rule.running and identity != "" and resources.identity_of(pid) == identity


def _find_daemons(daemon_rules: list[rules.DaemonRule], likely_pids: list[int]) -> list[int]:
    from slurm_gpucheck.probes import daemons

    return daemons.find(daemon_rules, likely_pids)


def _unmet_daemons(daemon_rules: list[rules.DaemonRule], pids: list[int], memory: NodeState) -> list[Unmet]:
    unmet, memory.daemons = [], {}
    for rule, pid in zip(daemon_rules, pids, strict=True):
        if pid:
            memory.daemons[_key_of(rule)] = (pid, resources.identity_of(pid))
        if rule.running != bool(pid):
            text = f"must not be running, but is process {pid}" if pid else "is not running"
            as_user = f" as {rule.user}" if rule.user and not pid else ""
            unmet.append(Unmet("host-daemon", rule.name, text + as_user, rule.severity))
    return unmet


def _stuck(memory: NodeState, waiting: dict[str, str], uptime: float) -> dict[str, float]:
    since = {process: memory.waiting.get(f"{process} {mark}", uptime) for process, mark in waiting.items()}
    memory.waiting = {f"{process} {mark}": since[process] for process, mark in waiting.items()}
    return {process: uptime - first_seen for process, first_seen in since.items()}
