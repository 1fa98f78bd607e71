"""The bandwidth tests: verified copies within a GPU, to the host and back, and between GPUs."""

import itertools
from collections.abc import Callable, Sequence
from statistics import median

from cupy_backends.cuda.api import runtime

from slurm_gpucheck.deep import numa
from slurm_gpucheck.deep.checks.bandwidth.results import HostCopies, MemoryCopies, PeerCopy
from slurm_gpucheck.deep.gpu.device import RANDOM, READ, WRITE, Buffer, Device
from slurm_gpucheck.deep.gpu.sampler import Sampler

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
        slower = peer if peer and peer.fault == "slow" else gpu
        for _ in slower.repeats(4):
            gpu.copy(target, source, size)

    return 4 * size / median(gpu.timed(copies, sample) for _ in range(_ROUNDS)) / 1e9


def _verified(gpu: Device, copy: Buffer, seed: int, spoil: bool = False) -> tuple[int, list[str]]:
    """How many words of the copy are wrong, and the first of them."""
    if spoil:
        gpu.flip_bit(copy.pointer + copy.size // 2)
    gpu.march(copy, RANDOM, seed, READ)
    return gpu.take_errors()


def within(gpu: Device) -> MemoryCopies:
    earlier = gpu.busy_seconds
    with gpu.scope():
        source, target = (gpu.allocate(_size(gpu, 2 << 30)) for _ in range(2))
        gpu.march(source, RANDOM, 11, WRITE)
        gpu.clear(target)
        read_and_written = 2 * _speed(gpu, target.pointer, *source)
        return MemoryCopies(read_and_written, *_verified(gpu, target, 11), gpu.busy_seconds - earlier)


def with_host(gpu: Device, address: str) -> HostCopies:
    sampler, earlier = Sampler(), gpu.busy_seconds
    near = numa.move_near(address)
    with gpu.scope():
        source, target = (gpu.allocate(_size(gpu, 128 << 20)) for _ in range(2))
        gpu.march(source, RANDOM, 12, WRITE)
        gpu.clear(target)
        pinned = runtime.hostAlloc(source.size, 0)
        to_host = _speed(gpu, pinned, *source, sampler.sample)
        from_host = _speed(gpu, target.pointer, pinned, source.size, sampler.sample)
        runtime.freeHost(pinned)
        wrong, examples = _verified(gpu, target, 12, gpu.fault == "bad-copy")
        return HostCopies(
            to_host, from_host, wrong, examples, sampler.readings, near, gpu.busy_seconds - earlier
        )


def between(gpus: Sequence[Device], numbers: Sequence[int]) -> list[PeerCopy]:
    """One copy at a time, for each ordered pair with direct access. `numbers` are those of the report."""
    size = min(_size(gpu, 256 << 20) for gpu in gpus)
    outgoing, incoming = {}, {}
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
        wrong, examples = _verified(target, incoming[target], source.number << 40)
        pairs.append(PeerCopy(numbers[source.number], numbers[target.number], gbytes, wrong, examples))
    return pairs
