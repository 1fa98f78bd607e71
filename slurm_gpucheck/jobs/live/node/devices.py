"""The job's GPUs and the node's RDMA ports: which rank uses which, their traffic, and their new faults."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs.live.node.ranks import Rank
from slurm_gpucheck.jobs.live.samples import DeviceEvent
from slurm_gpucheck.model.gpu_activity import ActivityReport, GpuActivity
from slurm_gpucheck.model.snapshot import KernelEvent
from slurm_gpucheck.node.log_tracking import read_log
from slurm_gpucheck.probes import ports
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted
from slurm_gpucheck.vendors import programs, registry

_RDMA = "/sys/class/infiniband"
# Each counter of bytes, and its unit. InfiniBand counts in words of four bytes; the others are EFA's.
_TRAFFIC = {
    "counters/port_xmit_data": 4,
    "counters/port_rcv_data": 4,
    "hw_counters/tx_bytes": 1,
    "hw_counters/rx_bytes": 1,
}


def start_sampling_gpus(seconds: float) -> Callable[[], ActivityReport]:
    """Calling the result gives the report of the vendor that has GPUs here."""
    vendors = [registry.vendor(name) for name in registry.candidates(registry.read_bus())]
    finishers = [vendor.sample_activity(seconds) for vendor in vendors if vendor.sample_activity]

    def finish() -> ActivityReport:
        reports = [each() for each in finishers]
        return max(reports, key=lambda report: (len(report.gpus), report.problem), default=ActivityReport())

    return finish


def gpu_of(rank: Rank, gpus: Sequence[GpuActivity]) -> GpuActivity | None:
    """The GPU on which it holds most memory. Where the driver lists no rank, the one that Slurm gave it."""
    pids = {process.pid for process in rank.launched.family()}
    held = [(size, gpu.number, gpu) for gpu in gpus for pid, size in gpu.memory_by_pid.items() if pid in pids]
    if held:
        return max(held, key=lambda each: each[:2])[2]
    visible = visible_gpus(rank, gpus)
    if len(visible) == 1:
        return visible[0]
    return visible[rank.local_number] if rank.local_number < len(visible) else None


def visible_gpus(rank: Rank, gpus: Sequence[GpuActivity]) -> list[GpuActivity]:
    places = programs.visible([gpu.uuid for gpu in gpus], rank.main.environment)
    return [gpus[place] for place in places or ()]


def as_the_node_counts(gpu: GpuActivity) -> GpuActivity:
    """Under device cgroups a job's GPUs count from 0."""
    addresses = programs.all_addresses()
    return replace(gpu, number=addresses.index(gpu.address)) if gpu.address in addresses else gpu


def gpu_events(
    gpus: Sequence[GpuActivity], age_seconds: float, config: Config
) -> tuple[list[DeviceEvent], str | None]:
    """The GPUs' faults in the last `age_seconds`, and why the kernel's log could not be read, if so."""
    events = [DeviceEvent(f"GPU {gpu.number}", gpu.fault, gpu.number) for gpu in gpus if gpu.fault]
    if not gpus:
        return events, None
    log = read_log().log
    uptime = float((sysfs.text(rooted("/proc/uptime")) or "0").split()[0])
    numbers = {gpu.address: gpu.number for gpu in gpus}
    for event in log.events:
        if event.address in numbers and event.last >= uptime - age_seconds:
            events.extend(_logged_fault(event, numbers[event.address], config))
    return events, log.problem


def _logged_fault(event: KernelEvent, number: int, config: Config) -> Iterator[DeviceEvent]:
    meaning = registry.explain(event, config)
    if meaning and meaning.verdict not in ("ignore", "warn"):
        yield DeviceEvent(f"GPU {number}", meaning.text, number, is_the_jobs=meaning.verdict == "application")


class _Port(NamedTuple):
    active: bool
    times_down: int
    moved_bytes: int


class PortMeter:
    """Reads the RDMA ports when it is made, and again in `finish`."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._first = _read_ports()

    def finish(self, open_files: Sequence[str]) -> tuple[float | None, list[DeviceEvent]]:
        """Bytes a second over all ports, and what befell those of the ranks that have `open_files`."""
        opened = _opened_cards(open_files)
        last = _read_ports()
        live_cards = {card for (card, _), port in last.items() if port.active}
        moved, events = 0, []
        for (card, number), port in last.items():
            before = self._first.get((card, number), port)
            moved += max(0, port.moved_bytes - before.moved_bytes)
            if opened and card not in opened:
                continue
            name = card if number == 1 else f"{card}:{number}"
            # NCCL and UCX keep a card open only if it had an active port when they started.
            if not port.active and (before.active or card in opened - live_cards):
                events.append(DeviceEvent(name, "has gone down"))
            elif port.times_down > before.times_down:
                events.append(DeviceEvent(name, "went down and came back during the look"))
        return (moved / (time.monotonic() - self._began) if last else None), events


def _read_ports() -> dict[tuple[str, int], _Port]:
    found = {}
    for listed in ports.listed_ports():
        card, number = listed.device, listed.number
        folder = rooted(f"{_RDMA}/{card}/ports/{number}")
        found[card, number] = _Port(
            (sysfs.text(f"{folder}/state") or "").endswith("ACTIVE"),
            sysfs.number(f"{folder}/counters/link_downed") or 0,
            sum((sysfs.number(f"{folder}/{file}") or 0) * unit for file, unit in _TRAFFIC.items()),
        )
    return found


def _opened_cards(open_files: Sequence[str]) -> set[str]:
    verbs = {os.path.basename(path) for path in open_files if re.match(r"/dev/infiniband/uverbs\d+$", path)}
    cards = (sysfs.text(rooted(f"{_RDMA}_verbs/{name}/ibdev")) for name in verbs)
    return {card for card in cards if card}
