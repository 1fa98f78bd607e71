"""A rank's part in `nccl`: four collectives, verified, then timed."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import torch
import torch.distributed as dist

from slurm_gpucheck.deep.checks.nccl.tasks import Collective, RankCollectives
from slurm_gpucheck.deep.cluster.rank import Rank

_SECONDS, _LEAST_REPEATS, _MOST_REPEATS = 0.5, 3, 50
_CYCLE = 251  # keeps every sum exact in 32-bit floats, up to 30,000 ranks
_SMALL = 1 << 16


def bus_share(collective: str, world: int) -> float:
    """nccl-tests' factor from a collective's own bandwidth to that of the bus."""
    return (2 if collective == "all_reduce" else 1) * (world - 1) / world


def run(rank: Rank, mib: int) -> RankCollectives:
    rank.join()
    results = {}
    for name in ("all_reduce", "all_gather", "reduce_scatter", "alltoall"):
        wrong = 0
        for size in (_SMALL, mib << 20):  # NCCL has other protocols for small messages
            part = max(1, size // 4 // rank.world)
            case = _case(rank, name, part)
            case.prepare()
            case.collective()
            wrong += case.wrong_values()
        seconds = _time(rank, case.prepare, case.collective)
        wrong += case.wrong_values()
        size = 4 * part * rank.world
        results[name] = Collective(size, wrong, size / seconds / 1e9 * bus_share(name, rank.world))
    dist.barrier()
    return RankCollectives(results, dist.get_world_size())


class _Case(NamedTuple):
    prepare: Callable[[], object]
    collective: Callable[[], object]
    expected: torch.Tensor
    output: torch.Tensor

    def wrong_values(self) -> int:
        return int((self.output != self.expected).sum())


def _case(rank: Rank, name: str, part: int) -> _Case:
    """Each value depends on its place and on its sender, so lost, misplaced and spoilt data all show."""
    own = slice(rank.number * part, (rank.number + 1) * part)
    pattern = torch.arange(_CYCLE, device=rank.device).float().repeat(part * rank.world // _CYCLE + 1)
    pattern = pattern[: part * rank.world]
    marks = (torch.arange(rank.world, device=rank.device) % _CYCLE + 1).float()
    sent = pattern + marks[rank.number]
    if rank.fault == "corrupt":
        sent[::part] += 1
    output = torch.empty_like(pattern[own] if name == "reduce_scatter" else pattern)

    def spoil() -> object:
        return output.fill_(-1)

    if name == "all_reduce":  # PyTorch has it only in place
        return _Case(
            lambda: output.copy_(sent),
            lambda: dist.all_reduce(output),
            pattern * rank.world + marks.sum(),
            output,
        )
    if name == "reduce_scatter":
        return _Case(
            spoil,
            lambda: dist.reduce_scatter_tensor(output, sent),
            pattern[own] * rank.world + marks.sum(),
            output,
        )
    senders = marks.repeat_interleave(part)
    if name == "all_gather":
        return _Case(spoil, lambda: dist.all_gather_into_tensor(output, sent[own]), pattern + senders, output)
    return _Case(
        spoil,
        lambda: dist.all_to_all_single(output, sent),
        pattern[own].repeat(rank.world) + senders,
        output,
    )


def _time(rank: Rank, prepare: Callable[[], object], collective: Callable[[], object]) -> float:
    """The median of some repeats. All ranks agree after each whether there is time for another."""
    times, began, late = list[float](), rank.now(), torch.zeros(1, device=rank.device)
    while len(times) < _MOST_REPEATS:
        prepare()
        dist.all_reduce(late.fill_(len(times) >= _LEAST_REPEATS and rank.now() - began > _SECONDS))
        start = rank.now()
        if late.item():
            collective()
            break
        collective()
        rank.delay_if_slowed(start)
        times.append(rank.now() - start)
    return median(times)
