"""With no profile, a GPU can still be held against the node's others. That only ever warns."""

from collections.abc import Callable, Iterator, Sequence

from slurm_gpucheck.model.snapshot import Gpu


def behind_peers(
    gpus: Sequence[Gpu], figure: Callable[[Gpu], float | None]
) -> Iterator[tuple[Gpu, float, float]]:
    """Each GPU that has less than the best of its model, with both figures."""
    for gpu in gpus:
        own, best = figure(gpu), max(figure(peer) or 0 for peer in gpus if peer.name == gpu.name)
        if own is not None and own < best:
            yield gpu, own, best
