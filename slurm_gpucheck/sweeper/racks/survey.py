"""Asking the nodes of racks for their NVLink domain, and draining one that differs from the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import GateSettings
from slurm_gpucheck.history.model import Event
from slurm_gpucheck.model.gpu_states import FabricState
from slurm_gpucheck.model.rack import CLIQUE, Rack, majority_domain, stray
from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.node import fast_checks, hook_times
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.sweeper import node_tasks
from slurm_gpucheck.sweeper.context import log
from slurm_gpucheck.sweeper.racks.knowledge import Tray
from slurm_gpucheck.sweeper.view import View

_FRESH_SECONDS = 60.0
_SECOND_LOOK_SECONDS = 2.0


@dataclass(frozen=True)
class ReadTray(Task[Tray]):
    def run(self, config: Config) -> Tray:
        node = fast_checks.read_node(config)
        has_settled = node.uptime >= config.section(GateSettings).boot_grace_seconds
        if any(device.hidden for device in node.pci):
            # A device cgroup hides the GPUs from this step, but its own prolog has just read them.
            domain = next((gpu.domain for gpu in node.last_healthy.gpus if gpu.domain), "")
            age = hook_times.seconds_since_last()
            is_fresh = age is not None and age < _FRESH_SECONDS
            return Tray(bool(domain), bool(domain) and is_fresh and has_settled, domain)
        in_rack = any(gpu.in_rack for gpu in node.gpus)
        has_joined = all(gpu.fabric_state is FabricState.COMPLETED and not gpu.mig_mode for gpu in node.gpus)
        chassis = next((gpu.place["chassis"] for gpu in node.gpus if gpu.place), "")
        return Tray(in_rack, in_rack and has_joined and has_settled, node.domain, chassis)


def ask(view: View, steps: Steps, names: Sequence[str]) -> dict[str, Tray]:
    """A node that gives no answer counts as asked too, or its rack's incident would wait for it."""
    known = view.context.racks
    reachable = [name for name in names if name in view.nodes and view.nodes[name].answers]
    answers = steps.each(reachable, ReadTray(), node_tasks.SECONDS)
    trays = {name: answer.value for name, answer in answers.items() if answer.value is not None}
    known.trays = {**dict.fromkeys(names, Tray(in_rack=True)), **known.trays, **trays}
    return trays


def compare(view: View, steps: Steps, racks: Mapping[str, Sequence[str]]) -> None:
    """A whole rack changes its domain when its fabric restarts, so a stray must show in two surveys."""
    suspected = _strays(view, steps, racks)
    if not suspected:
        return
    view.context.sleep(_SECOND_LOOK_SECONDS)
    again = {rack: nodes for rack, nodes in racks.items() if not suspected.keys().isdisjoint(nodes)}
    for name, finding in _strays(view, steps, again).items():
        if suspected.get(name) == finding:
            _act_on(view, name, finding)


def _strays(view: View, steps: Steps, racks: Mapping[str, Sequence[str]]) -> dict[str, Finding]:
    """Those that are in service. The sweeper keeps each rack's domain, for the tests of the others."""
    known = view.context.racks
    trays = ask(view, steps, [name for nodes in racks.values() for name in nodes if name not in view.busy])
    strays, surveyed = {}, {}
    for rack, nodes in racks.items():
        domains = {name: trays[name].domain for name in nodes if name in trays and trays[name].has_joined}
        domain = majority_domain(domains, len(nodes))
        earlier = known.racks[rack].domain if rack in known.racks else ""
        surveyed[rack] = Rack(rack, tuple(nodes), domain or earlier)
        for name, own in domains.items():
            if domain and own != domain and not view.nodes[name].out_of_service:
                strays[name] = stray(own, surveyed[rack])
    known.keep_racks(surveyed)
    return strays


def _act_on(view: View, name: str, finding: Finding) -> None:
    context = view.context
    if Runner(context.node_configs.of(name)).modes[CLIQUE] == "off":
        return
    if not view.at.enforces(name, CLIQUE):
        finding = finding._replace(status=Status.WARN)
    context.archive.keep({}, Event.of(finding, context.now(), name, "sweeper"))
    log.warning("%s: %s", name, finding.message)
    if finding.status is Status.FAIL:
        context.door.drain(Report(name, (finding,)))
