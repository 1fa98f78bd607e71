"""Phrases that the judges, the terminal and the page share."""

from collections.abc import Iterable

from ClusterShell.RangeSet import RangeSet

from slurm_gpucheck.jobs.diagnosis import Cause, Culprit, Diagnosis
from slurm_gpucheck.system import hostlist

RECORDER_ADVICE = (
    "Rerun with TORCH_FR_BUFFER_SIZE=2000 and TORCH_FR_DUMP_TEMP_FILE=trace_, for a dump of each rank. "
    "Or run `gpucheck job` while it hangs."
)


def ranks_in_words(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-2,7"."""
    distinct = sorted(set(ranks))
    if len(distinct) == 1:
        return f"rank {distinct[0]}"
    folded = str(RangeSet(distinct))
    return f"ranks {folded}" if len(folded) <= 40 else f"{len(distinct):,} ranks"


def culprits_in_words(culprits: Iterable[Culprit]) -> str:
    """Such as "rank 3 on n1", "rank 3" or "n[1-2]". Empty if they have neither rank nor node."""
    ranks, nodes = set(), set()
    for culprit in culprits:
        if culprit.rank is not None:
            ranks.add(culprit.rank)
        if culprit.node:
            nodes.add(culprit.node)
    parts = []
    if ranks:
        parts.append(ranks_in_words(ranks))
    if nodes:
        parts.append(nodes_in_words(nodes))
    return " on ".join(parts)


def nodes_in_words(nodes: Iterable[str]) -> str:
    names = set(nodes)
    folded = hostlist.fold(names)
    return folded if len(folded) <= 60 else f"{len(names):,} nodes"


def advice_to_test(culprits: Iterable[Culprit]) -> str:
    nodes = sorted({culprit.node for culprit in culprits if culprit.node})
    if not nodes:
        return "Find the node (`srun --label` or NCCL_DEBUG=INFO shows it), and ask the site to test it."
    return f"Resubmit with --exclude={hostlist.fold(nodes[:16])}, and ask the site to test there."


def are_few(count: int, among: int) -> bool:
    """Whether so many ranks can be the odd ones out."""
    return 0 < count < among and (count == 1 or 4 * count <= among)


def headline(diagnosis: Diagnosis) -> str:
    """Such as "Job 42: hung. Cause: application. Confidence: high."."""
    words = f"Job {diagnosis.job}: {diagnosis.state}." if diagnosis.job else f"Job: {diagnosis.state}."
    if diagnosis.cause is not Cause.NONE:
        words += f" Cause: {diagnosis.cause}."
    return f"{words} Confidence: {diagnosis.confidence}."
