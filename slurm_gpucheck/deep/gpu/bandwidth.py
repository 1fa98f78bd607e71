"""The bandwidth tests: verified copies within a GPU, to the host and back, and between GPUs."""

import itertools
import os
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from cupy.cuda import runtime

from slurm_gpucheck.deep.gpu.device import RANDOM, READ, WRITE, Buffer, Device
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted

_ROUNDS = 5


def _size(gpu: Device, most: int) -> int:
    return int(min(most, gpu.properties["totalGlobalMem"] // 8)) // 4096 * 4096


def _speed(
    gpu: Device,
    target: int,
    source: int,
    size: int,
    sample: Callable[[], None] = lambda: None,
    peer: Device | None = None,
) -> float:
    """GB/s: the median of some rounds."""

    def copies() -> None:
        for _ in max(gpu.repeats(4), (peer or gpu).repeats(4), key=len):
            gpu.copy(target, source, size)

    return 4 * size / median(gpu.timed(copies, sample) for _ in range(_ROUNDS)) / 1e9


def _verified(gpu: Device, copy: Buffer, seed: int, spoil: bool = False) -> dict[str, Any]:
    if spoil:
        gpu.flip_bit(copy.pointer + copy.size // 2)
    gpu.march(copy, RANDOM, seed, READ)
    wrong, examples = gpu.take_errors()
    return {"wrong": wrong, "examples": examples}


def within(gpu: Device) -> dict[str, Any]:
    """Read plus written."""
    with gpu.scope():
        source, target = (gpu.allocate(_size(gpu, 2 << 30)) for _ in range(2))
        gpu.march(source, RANDOM, 11, WRITE)
        gpu.clear(target)
        return {"gbytes": 2 * _speed(gpu, target.pointer, *source), **_verified(gpu, target, 11)}


def with_host(gpu: Device, address: str, sample: Callable[[], None]) -> dict[str, Any]:
    _move_near(address)
    with gpu.scope():
        source, target = (gpu.allocate(_size(gpu, 512 << 20)) for _ in range(2))
        gpu.march(source, RANDOM, 12, WRITE)
        gpu.clear(target)
        pinned = runtime.hostAlloc(source.size, 0)
        speeds = {
            "to_host": _speed(gpu, pinned, *source, sample),
            "from_host": _speed(gpu, target.pointer, pinned, source.size, sample),
        }
        runtime.freeHost(pinned)
        return speeds | _verified(gpu, target, 12, gpu.fault == "bad-copy")


def _move_near(address: str) -> None:
    """To the CPUs of the GPU's NUMA node, where the kernel then places our pinned memory."""
    listed = sysfs.text(rooted(f"/sys/bus/pci/devices/{address}/local_cpulist")) or ""
    spans = (span.split("-") for span in listed.split(",") if span)
    near = {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
    if allowed := near & os.sched_getaffinity(0):
        os.sched_setaffinity(0, allowed)


def between(gpus: Sequence[Device]) -> list[dict[str, Any]]:
    """One copy at a time, for each ordered pair with direct access."""
    size, outgoing, incoming = min(_size(gpu, 256 << 20) for gpu in gpus), {}, {}
    for gpu in gpus:
        gpu.select()
        outgoing[gpu], incoming[gpu] = gpu.allocate(size), gpu.allocate(size)
        gpu.march(outgoing[gpu], RANDOM, gpu.number << 40, WRITE)
    pairs = []
    for source, target in itertools.permutations(gpus, 2):
        if not runtime.deviceCanAccessPeer(source.number, target.number):
            continue
        source.select()
        runtime.deviceEnablePeerAccess(target.number)
        gbytes = _speed(source, incoming[target].pointer, *outgoing[source], peer=target)
        runtime.deviceDisablePeerAccess(target.number)  # PCIe allows a GPU only eight peers at once
        target.select()
        proof = _verified(target, incoming[target], source.number << 40)
        pairs.append({"from": source.number, "to": target.number, "gbytes": gbytes, **proof})
    return pairs
