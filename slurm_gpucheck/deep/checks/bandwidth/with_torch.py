"""The bandwidth tests through PyTorch: verified copies within a GPU, to the host and back, and to peers."""

import itertools
from collections.abc import Callable, Sequence
from statistics import median

import torch

from slurm_gpucheck.deep import numa
from slurm_gpucheck.deep.checks.bandwidth.results import HostCopies, MemoryCopies, PeerCopy
from slurm_gpucheck.deep.gpu.sampler import Sampler
from slurm_gpucheck.deep.gpu.torch_device import WORD, TorchDevice, WrongWords, flip_bit

_ROUNDS, _COPIES_A_ROUND = 5, 4


def within(gpu: TorchDevice) -> MemoryCopies:
    source = gpu.random_words(_size(gpu, 2 << 30), seed=11)
    target = torch.zeros_like(source)
    read_and_written = 2 * _speed(gpu, target, source)
    return MemoryCopies(read_and_written, *_verified(gpu, target, seed=11))


def with_host(gpu: TorchDevice, address: str) -> HostCopies:
    sampler = Sampler()
    near = numa.move_near(address)
    source = gpu.random_words(_size(gpu, 512 << 20), seed=12)
    target = torch.zeros_like(source)
    pinned = torch.empty(len(source), dtype=source.dtype, pin_memory=True)
    to_host = _speed(gpu, pinned, source, sampler.sample)
    from_host = _speed(gpu, target, pinned, sampler.sample)
    if gpu.fault == "bad-copy":
        flip_bit(target)
    wrong, examples = _verified(gpu, target, seed=12)
    return HostCopies(to_host, from_host, wrong, examples, sampler.readings, near)


def between(gpus: Sequence[TorchDevice], numbers: Sequence[int]) -> list[PeerCopy]:
    """One copy at a time, for each ordered pair with direct access. `numbers` are those of the report."""
    size = min(_size(gpu, 256 << 20) for gpu in gpus)
    outgoing = {gpu: gpu.random_words(size, seed=gpu.number) for gpu in gpus}
    on_host = {gpu: outgoing[gpu].cpu() for gpu in gpus}  # the reference takes another route than the copy
    pairs = []
    for source, target in itertools.permutations(gpus, 2):
        if not torch.cuda.can_device_access_peer(source.number, target.number):
            continue
        incoming = target.allocate(size).zero_()
        source.select()
        gbytes = _speed(source, incoming, outgoing[source], peer=target)
        wrong = WrongWords()
        wrong.compare(on_host[source].to(target.device), incoming)
        ends = numbers[source.number], numbers[target.number]
        pairs.append(PeerCopy(*ends, gbytes, wrong.count, wrong.examples))
    return pairs


def _size(gpu: TorchDevice, most: int) -> int:
    return min(most, gpu.total_bytes // 8) // 4096 * 4096


def _speed(
    gpu: TorchDevice,
    target: torch.Tensor,
    source: torch.Tensor,
    sample: Callable[[], None] = lambda: None,
    peer: TorchDevice | None = None,
) -> float:
    """GB/s: the median of some rounds."""
    slower = peer if peer and peer.fault == "slow" else gpu

    def copies() -> None:
        for _ in slower.repeats(_COPIES_A_ROUND):
            target.copy_(source, non_blocking=True)

    seconds = median(gpu.timed(copies, sample) for _ in range(_ROUNDS))
    return _COPIES_A_ROUND * WORD * len(source) / seconds / 1e9


def _verified(gpu: TorchDevice, copy: torch.Tensor, seed: int) -> tuple[int, list[str]]:
    """How many words of the copy are wrong, and the first of them."""
    wrong = WrongWords()
    wrong.compare(gpu.random_words(WORD * len(copy), seed), copy)
    return wrong.count, wrong.examples
