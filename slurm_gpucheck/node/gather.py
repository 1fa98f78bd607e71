"""One reading of everything but the kernel's log, which needs the node's cursor."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_gpucheck import vendors
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import GateSettings, SiteCommand
from slurm_gpucheck.config.host import MountRule
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.last_healthy import LastHealthy
from slurm_gpucheck.model.snapshot import PciDevice, Process, Snapshot
from slurm_gpucheck.node import host_reading, identity, last_healthy, state
from slurm_gpucheck.node.profile_choice import Hardware, choose
from slurm_gpucheck.node.state_format import NodeState
from slurm_gpucheck.probes import commands, host, pci, port_groups, ports, processes
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.vendors import registry
from slurm_gpucheck.vendors.registry import Bus, ReadRequest

INVENTORY = "inventory"  # as a phase: all ports and versions too
_PROCESS_SECONDS = 3.0


def chosen_profile(config: Config, bus: Bus, memory: NodeState) -> Profile:
    hardware = Hardware(bus, host.product(), pci.count_nics)
    return choose(config, node_name(), hardware, memory.profile, memory.host_lists)


def with_host_rules(
    config: Config, profile: Profile, node: str, hostname: str, host_lists: dict[str, bool]
) -> Profile:
    """The profile, with every rule of the config that applies to this node."""
    paths = (*config.section(GateSettings).mounts, *profile.mounts)
    mounts = (MountRule({"path": os.path.abspath(path)}) for path in paths)
    rules = (*mounts, *profile.host_rules, *config.host_rules)
    return profile.with_host_rules(
        tuple(rule for rule in rules if rule.applies_to(node, hostname, host_lists))
    )


class Gatherer(NamedTuple):
    """Reads this node, as often as a check needs. What it learns on the way goes into `memory`'s caches."""

    config: Config
    phase: str
    deadline: float  # on the monotonic clock
    memory: NodeState
    profile: Profile  # with no name if it is only what the node had when last healthy
    known: LastHealthy

    @classmethod
    def for_this_node(
        cls, config: Config, phase: str, deadline: float, memory: NodeState, bus: Bus
    ) -> "Gatherer":
        known = memory.last_healthy
        if known is None or known.product != host.product():  # a cloud node may come back as another type
            known = LastHealthy()
        profile = chosen_profile(config, bus, memory)
        if not profile.name:
            profile = last_healthy.as_profile(known)
        profile = with_host_rules(config, profile, node_name(), host.hostname(), memory.host_lists)
        return cls(config, phase, deadline, memory, profile, known)

    def request(self) -> ReadRequest:
        settings = self.config.section(GateSettings)
        just_booted = host.uptime() < settings.boot_grace_seconds
        silence = settings.nvml_silence_seconds
        return ReadRequest(self.profile, self.deadline, silence, self.memory.vendor_notes, just_booted)

    def read(self, readers: vendors.Readers, bus: Bus, is_second_look: bool = False) -> Snapshot:
        return self.start(readers, bus, is_second_look)()

    def start(
        self, readers: vendors.Readers, bus: Bus, is_second_look: bool = False
    ) -> Callable[[], Snapshot]:
        """Everything that can block runs in a child, and all the waits overlap. Calling the result waits."""
        profile, inventory = self.profile, self.phase == INVENTORY
        finish_network = ports.start(profile, inventory)
        rules = () if inventory else profile.host_rules
        finish_host = host_reading.start(rules, self.phase, self.memory, is_second_look, not profile.name)
        site_commands = {} if is_second_look else self._site_commands()
        finish_commands = commands.start(site_commands, self.phase, state.path_of(host_reading.LOCKS))

        def finish() -> Snapshot:
            node = self._with_gpus(readers, bus)
            network = finish_network(self.deadline)
            watched = network.ports if inventory else port_groups.expected_ports(profile, network.ports)
            nics = [PciDevice(port.address, "nic") for port in watched if port.address]
            modules = host.loaded_modules((*node.host.job_modules, *profile.modules, *self.known.modules))
            node = node._replace(
                uptime=host.uptime(),
                pci=pci.with_links([*node.pci, *nics], acs=inventory or profile.acs == "off"),
                network=network,
                host=node.host._replace(modules=(*node.host.modules, *modules)),
                processes=_processes(sorted({pid for gpu in node.gpus for pid in gpu.pids}), self.deadline),
                commands=finish_commands(self.deadline),
                slurm_order=identity.slurm_order(self.config, node, self.memory.gres),
                last_healthy=self.known,
            )
            return finish_host(node, self.deadline)

        return finish

    def _with_gpus(self, readers: vendors.Readers, bus: Bus) -> Snapshot:
        node = Snapshot(node_name(), self.phase, host.boot_id(), pci=bus, host=host.read_host())
        node = registry.read_gpus(readers, node, self.request())
        if 0 < self.profile.gpus <= len(node.gpus):  # a container has only some of its host's GPUs
            node = node._replace(
                pci=tuple(d._replace(excluded=d.excluded or d.outside_container) for d in node.pci)
            )
        return node

    def _site_commands(self) -> dict[str, SiteCommand]:
        return {
            name: command
            for name, command in self.config.commands.items()
            if command.applies_to(node_name(), host.hostname(), self.memory.host_lists)
        }


def _processes(pids: list[int], deadline: float) -> tuple[Process, ...]:
    """In a child: /proc blocks on a process that is stuck in the driver."""

    def describe(send: Send) -> None:
        for process in processes.describe(pids):
            send(tuple(process))

    limit = min(deadline, time.monotonic() + _PROCESS_SECONDS)
    return tuple(Process(*values) for values in Child(describe).messages(limit)) if pids else ()
