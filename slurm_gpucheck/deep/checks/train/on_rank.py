"""A rank's part in `train`: a small transformer on synthetic data, in data parallel.

It uses only operations that are deterministic on GPUs, so like cards must agree bit for bit.
"""

import hashlib
import math
import random
from statistics import median
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.nn import functional

from slurm_gpucheck.deep.checks.train.judge import Training
from slurm_gpucheck.deep.cluster.rank import Rank

_VOCABULARY, _HEADS, _WARM_UP = 64, 4, 3


class Shape(NamedTuple):
    width: int
    layers: int
    length: int
    batch: int
    rate: float

    def matrices(self) -> list[tuple[int, int]]:
        w = self.width
        block = [(w, 3 * w), (w, w), (w, 4 * w), (4 * w, w)]
        return [(_VOCABULARY, w), (self.length, w), (w, _VOCABULARY), *block * self.layers]


ON_GPU, ON_CPU = Shape(1024, 4, 512, 32, 3e-4), Shape(64, 2, 32, 8, 3e-3)


def run(rank: Rank, steps: int) -> Training:
    shape = ON_GPU if rank.on_gpu else ON_CPU
    size = sum(map(math.prod, shape.matrices()))
    weights = (torch.randn(size, generator=torch.Generator().manual_seed(0)) * 0.02).to(rank.device)
    digests = [_digest(_gradient(rank, shape, weights, seed=0)[1]) for _ in range(2)]
    if rank.world > 1:
        rank.join()
    mean, square, losses, times = torch.zeros_like(weights), torch.zeros_like(weights), [], []
    for step in range(1, steps + 1):
        start = rank.now()
        loss, gradient = _gradient(rank, shape, weights, step * rank.world + rank.number)
        rank.delay_if_slowed(start)
        if rank.world > 1:
            dist.all_reduce(gradient)
        # Adam. PyTorch's own takes seconds to import.
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient.square(), 0.01)
        weights -= shape.rate * mean / (1 - 0.9**step) / ((square / (1 - 0.99**step)).sqrt() + 1e-8)
        losses.append(loss if math.isfinite(loss) else None)
        times.append(rank.now() - start)
    if rank.world > 1:
        dist.barrier()
    device = torch.cuda.get_device_name() if rank.on_gpu else _processor()
    return Training(
        losses=losses,
        step_ms=1000 * median(times[_WARM_UP:]),
        tokens=shape.batch * shape.length,
        digests=digests,
        replica=_digest(weights),
        kind=f"{device}, PyTorch {torch.__version__}",
    )


def _gradient(rank: Rank, shape: Shape, weights: torch.Tensor, seed: int) -> tuple[float, torch.Tensor]:
    """The text to learn: each token decides the next."""
    generator = torch.Generator().manual_seed(seed)
    first = torch.randint(_VOCABULARY, (shape.batch, 1), generator=generator)
    text = functional.one_hot(
        ((first + 7 * torch.arange(shape.length + 1)) % _VOCABULARY).to(rank.device), _VOCABULARY
    )
    leaf = weights.clone()
    if rank.fault == "corrupt":
        leaf[random.randrange(shape.width)] += 1
    leaf.requires_grad_()
    has_bf16 = rank.on_gpu and torch.cuda.get_device_capability() >= (8, 0)
    with torch.autocast(rank.device.type, torch.bfloat16, enabled=has_bf16):
        scores = _forward(shape, leaf, text[:, :-1].float())
    loss = -(scores.float().log_softmax(-1) * text[:, 1:]).sum(-1).mean()
    return loss.item(), torch.autograd.grad(loss, leaf)[0]


def _forward(shape: Shape, weights: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    sizes = shape.matrices()
    pieces = torch.split(weights, [math.prod(size) for size in sizes])
    embedding, position, head, *blocks = (piece.view(size) for piece, size in zip(pieces, sizes, strict=True))
    future = torch.full((shape.length, shape.length), -math.inf, device=tokens.device).triu(1)
    state = tokens @ embedding + position

    def normal() -> torch.Tensor:
        return functional.layer_norm(state, (shape.width,))

    for at in range(0, len(blocks), 4):
        attend, merge, widen, narrow = blocks[at : at + 4]
        query, key, value = (
            (normal() @ attend).view(shape.batch, shape.length, 3, _HEADS, -1).permute(2, 0, 3, 1, 4)
        )
        attention = (query @ key.mT / math.sqrt(key.shape[-1]) + future).softmax(-1)
        state = state + (attention @ value).transpose(1, 2).flatten(2) @ merge
        state = state + functional.gelu(normal() @ widen) @ narrow
    return normal() @ head


def _digest(tensor: torch.Tensor) -> str:
    return hashlib.sha256(tensor.cpu().numpy().data).hexdigest()[:16]


def _processor() -> str:
    with open("/proc/cpuinfo") as file:
        return next((line.partition(":")[2].strip() for line in file if line.startswith("model name")), "CPU")
