"""How a ROCm program is given its GPUs, and the readings of one under load.

ROCR_VISIBLE_DEVICES chooses among KFD's devices. HIP then chooses among those that are left.
"""

import os
from collections.abc import Callable, Mapping, Sequence

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.gpu_part import Part
from slurm_gpucheck.model.gpu_states import ClockReason
from slurm_gpucheck.model.load_reading import LoadReading
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.toolkit import Toolkit
from slurm_gpucheck.vendors import registry
from slurm_gpucheck.vendors.amd import gpu_metrics, kfd, models, reading
from slurm_gpucheck.vendors.amd.gpu_files import GpuFiles

TOOLKIT = Toolkit(
    "ROCm",
    torch_build="hip",
    runs_cupy=False,
    torch_install="pip install torch --index-url URL  # PyTorch's install page has the URL for each ROCm",
)
_ROCR = "ROCR_VISIBLE_DEVICES"
_HIP = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")  # the first that is set counts
VARIABLES = (_ROCR, *_HIP)
_PART = "#"  # between a GPU's UUID and the number of a partition
_REASONS = {gpu_metrics.PROCHOT: ClockReason.HARDWARE_SLOWDOWN, gpu_metrics.POWER_CAP: ClockReason.POWER_CAP}
_MOST_OF_THE_TIME = 0.5


def parts_of(gpu: Gpu, environ: Mapping[str, str]) -> list[Part]:
    if not gpu.partitions:
        return []
    topology = kfd.read_topology()
    chosen = _visible_devices(topology, environ) if any(name in environ for name in VARIABLES) else []
    return [
        Part(
            f"{gpu.uuid}{_PART}{number}",
            f"partition renderD{device.minor}",
            f"{device.compute_units} CUs",
            is_chosen=device in chosen,
            pids=tuple(kfd.memory_by_pid([device])),
        )
        for number, device in enumerate(topology.gpus().get(gpu.address, ()))
    ]


def environment_for(uuids: Sequence[str]) -> dict[str, str]:
    """By number, since the partitions of a GPU may share one UUID. A partitioned GPU gives its first."""
    topology = kfd.read_topology()
    devices = {}
    for parts in topology.gpus().values():
        uuid = kfd.uuid_of(parts[0])
        devices[uuid] = parts[0]
        devices |= {f"{uuid}{_PART}{number}": part for number, part in enumerate(parts)}
    if unknown := [uuid for uuid in uuids if uuid not in devices]:
        raise GpucheckError(f"KFD does not show {unknown[0]} to this process")
    chosen = ",".join(str(topology.devices.index(devices[uuid])) for uuid in uuids)
    all_of_them = ",".join(str(number) for number in range(len(uuids)))
    return {_ROCR: chosen} | dict.fromkeys(_HIP, all_of_them)


def visible(uuids: Sequence[str], environ: Mapping[str, str]) -> list[int] | None:
    if not any(name in environ for name in VARIABLES):
        return None
    topology = kfd.read_topology()
    uuid_at = {address: kfd.uuid_of(parts[0]) for address, parts in topology.gpus().items()}
    chosen = dict.fromkeys(uuid_at.get(device.address) for device in _visible_devices(topology, environ))
    return [uuids.index(uuid) for uuid in chosen if uuid in uuids]


def _visible_devices(topology: kfd.Topology, environ: Mapping[str, str]) -> list[kfd.Device]:
    """With no Flags in gres.conf, Slurm gives every variable the same list. It means those GPUs, once."""
    devices = list(topology.devices)
    for_rocr, for_hip = environ.get(_ROCR), next((environ[name] for name in _HIP if name in environ), None)
    if for_rocr is not None:
        devices = _chosen(devices, for_rocr)
    if for_hip is not None and for_hip != for_rocr:
        devices = _chosen(devices, for_hip)
    return devices


def _chosen(devices: list[kfd.Device], names: str) -> list[kfd.Device]:
    chosen: list[kfd.Device] = []
    for entry in names.split(","):
        name = entry.strip().lower()
        if name.isdecimal():
            matches = devices[int(name) : int(name) + 1]
        else:
            matches = [each for each in devices if name and f"gpu-{each.unique_id:016x}".startswith(name)]
        if len(matches) != 1 or matches[0] in chosen:  # ROCm stops at the first entry that it cannot use
            break
        chosen.append(matches[0])
    return chosen


def all_addresses() -> list[str]:
    return sorted(
        device.address for device in registry.read_bus() if device.kind == "gpu" and not device.excluded
    )


def load_reader() -> Callable[[], LoadReading]:
    device = _visible_devices(kfd.read_topology(), os.environ)[0]
    files = GpuFiles(device.address)
    ticks = files.metrics().ticks

    def read() -> LoadReading:
        nonlocal ticks
        metrics = files.metrics()
        shares, ticks = gpu_metrics.throttled_shares(ticks, metrics.ticks), metrics.ticks
        reasons = ClockReason(0)
        for cause, share in shares.items():
            if share > _MOST_OF_THE_TIME:
                reasons |= _REASONS.get(cause, ClockReason.SOFTWARE_THERMAL)
        return LoadReading(
            files.clock_mhz(),
            files.temperature(),
            files.milliwatts(),
            int(reasons) if ticks else None,
            reading.pcie_generation(files, metrics, device.device_id in models.VIRTUAL_FUNCTIONS),
        )

    return read
