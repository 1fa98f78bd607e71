"""Borrowing idle, healthy nodes as partners for a test."""

from collections.abc import Sequence

from slurm_gpucheck.model.reason import Withheld
from slurm_gpucheck.slurm.limits import OWN_PARTITION
from slurm_gpucheck.slurm.model import Node, shared_partitions
from slurm_gpucheck.slurm.placement import Placement
from slurm_gpucheck.sweeper.planning import Batch
from slurm_gpucheck.sweeper.situation import Situation

_PARTNERS = 2  # one shows that a link carries traffic, and two show whose fault a slow one is


def can_be_borrowed(node: Node) -> bool:
    """A node whose drain is held back is no healthy partner."""
    return node.available and not (node.comment and Withheld.parse(node.comment))


def partners_wanted(batch: Batch, placement: Placement, at: Situation) -> int:
    """For the checks across nodes, and to fill a job in a partition that takes no small one."""
    for_checks = _PARTNERS if _checks_want_partners(batch, at) else 0
    to_fill_the_job = placement.job_sizes(batch.nodes[0]).fewest - len(batch.nodes)
    return max(for_checks, to_fill_the_job)


def owes_a_check_across_nodes(batch: Batch, at: Situation) -> bool:
    across = at.checks.need_partners
    return any(across & {*incident.owed, incident.reason.check} for incident in batch.incidents.values())


def _checks_want_partners(batch: Batch, at: Situation) -> bool:
    """A check across nodes that one of them owes needs a healthy standard. A large batch is its own."""
    if owes_a_check_across_nodes(batch, at):
        return True
    return len(batch.nodes) <= _PARTNERS and not at.checks.need_partners.isdisjoint(batch.checks)


def with_partners(batch: Batch, idle: Sequence[Node], count: int, placement: Placement) -> Batch:
    """Up to `count` like nodes that can share the batch's job, on the same switch where there are some."""
    first = batch.nodes[0]
    most = placement.job_sizes(first).most
    if most is not None:
        count = min(count, most - len(batch.nodes))
    if count <= 0:
        return batch._replace(
            no_partner_cause=f"its partitions have MaxNodes={most}. To lift it, {OWN_PARTITION}"
        )
    like = [node for node in idle if node.gres == first.gres and shared_partitions([first, node])]
    if not like:
        return batch._replace(no_partner_cause="no like node of its partitions is idle and healthy")
    near = [node for node in like if placement.island_of(node) == placement.island_of(first)]
    if not near:
        cause = "no like node in its own block or tree of Slurm's topology is idle and healthy"
        return batch._replace(no_partner_cause=cause)

    def distance(node: Node) -> tuple[bool, bool]:
        lacks_a_partition = not set(node.partitions) >= set(first.partitions)
        return lacks_a_partition, placement.switch_of(node) != placement.switch_of(first)

    partners: list[Node] = []
    for node in sorted(near, key=distance):
        if len(partners) < count and shared_partitions([first, *partners, node]):
            partners.append(node)
    return batch._replace(partners=tuple(partners))
