"""Judging a training run by its ranks' results. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import mean
from typing import NamedTuple

from slurm_gpucheck.model.results import Status

_LOSS_MUST_FALL_TO = 0.5  # of the first; healthy runs end far below
_LAST_STEPS = 3


class Training(NamedTuple):
    """One rank's result."""

    losses: Sequence[float | None]  # by step; None where it was not finite
    step_ms: float
    tokens: int  # in one step
    digests: Sequence[str]  # of the same step, made twice by this rank alone
    replica: str  # the digest of its weights at the end
    kind: str  # its device and its PyTorch


class Flaw(NamedTuple):
    text: str
    wrong_values: bool


class Disagreement(NamedTuple):
    node: str
    local_rank: int
    status: Status
    text: str


def flaw(ranks: Sequence[Training]) -> Flaw | None:
    if any(None in rank.losses for rank in ranks):
        return Flaw("wrong values: the loss is not finite", wrong_values=True)
    losses = [[loss for loss in rank.losses if loss is not None] for rank in ranks]
    first, last = mean(own[0] for own in losses), mean(mean(own[-_LAST_STEPS:]) for own in losses)
    if last > _LOSS_MUST_FALL_TO * first:
        return Flaw(
            f"the loss went from {first:.3g} to {last:.3g}, and should have halved", wrong_values=False
        )
    if len({rank.replica for rank in ranks}) > 1:
        return Flaw("wrong values: the replicas' weights differ", wrong_values=True)
    return None


def disagreements(results: Mapping[str, Sequence[Training]]) -> Iterator[Disagreement]:
    """A rank must agree with itself, and with the like ranks of every node."""
    steady = defaultdict(list)
    for node, ranks in results.items():
        for local, rank in enumerate(ranks):
            if len(set(rank.digests)) > 1:
                yield Disagreement(node, local, Status.FAIL, "gave two results for the same training step")
            else:
                steady[rank.kind].append((node, local, rank.digests[0]))
    for alike in steady.values():
        usual, votes = Counter(digest for _, _, digest in alike).most_common(1)[0]
        for node, local, digest in alike:
            if 2 * votes <= len(alike):
                text = "and its peers differ in a training step, with no majority"
                yield Disagreement(node, local, Status.UNKNOWN, text)
            elif digest != usual:
                text = f"differs from {votes} like ranks in a training step"
                yield Disagreement(node, local, Status.FAIL, text)
