"""One reading of everything but the kernel's log, which needs the node's cursor."""

import time

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import GateSettings
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.snapshot import PciDevice, Process, Snapshot
from slurm_gpucheck.probes import commands, host, pci, ports, processes
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.vendors.nvidia import nvml

INVENTORY = "inventory"  # as a phase: all ports and versions too
_PROCESS_SECONDS = 3.0


def gather(
    config: Config,
    profile: Profile,
    phase: str,
    reader: Child,
    deadline: float,
    bus: tuple[PciDevice, ...],
    fabric_manager: int = 0,
) -> Snapshot:
    """`reader` is NVML's child; `fabric_manager` is the pid that it last had. All waits overlap."""
    settings, inventory = config.section(GateSettings), phase == INVENTORY
    network_by = ports.start(profile, inventory)
    mounts_by = host.start_mounts(() if inventory else (*settings.mounts, *profile.mounts))
    commands_by = commands.start(config.commands, phase)
    machine = host.read_host()
    if profile.fabric_manager or any(device.kind == "nvswitch" for device in bus):
        machine = machine._replace(fabric_manager=processes.fabric_manager(fabric_manager))

    driver, gpus = nvml.collect(reader, deadline, settings.nvml_silence_seconds)
    if driver.gpu_count is not None and not driver.hung_call:
        bus = pci.with_absences(bus, {gpu.address for gpu in gpus}, deadline)
    network = network_by(deadline)
    nics = [PciDevice(port.address, "nic") for port in network.ports if port.address]
    pids = {pid for gpu in gpus for pid in gpu.pids} if phase != "periodic" else set()
    return Snapshot(
        node_name(),
        phase,
        host.boot_id(),
        host.uptime(),
        driver._replace(version=host.driver_version()),
        nvml.with_addresses(gpus, bus),
        pci.with_links([*bus, *nics], acs=inventory or profile.acs == "off"),
        network,
        machine._replace(mounts=mounts_by(deadline)),
        _processes(sorted(pids), deadline),
        commands=commands_by(deadline),
    )


def _processes(pids: list[int], deadline: float) -> tuple[Process, ...]:
    """In a child: /proc blocks on a process that is stuck in the driver."""

    def describe(send: Send) -> None:
        for process in processes.describe(pids):
            send(tuple(process))

    limit = min(deadline, time.monotonic() + _PROCESS_SECONDS)
    return tuple(Process(*values) for values in Child(describe).messages(limit)) if pids else ()
