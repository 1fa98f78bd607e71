"""Which nodes are tested now, and together with whom. Pure."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.history.model import Record
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.slurm.model import Job, Node, Reservation
from slurm_gpucheck.sweeper import policy, reasons
from slurm_gpucheck.sweeper.policy import Situation
from slurm_gpucheck.system.hostlist import expand

NEED_PARTNERS = ("rails", "net", "rdma", "nccl", "straggler")
FOR_A_PERSON = "a person sees to it, then `gpucheck release`"
_PARTNERS = 2
_WAITS_FOR_NODES = ("Resources", "Priority", "None", "ReqNodeNotAvail", "Nodes required", "Reservation")


class Batch(NamedTuple):
    """One fence and one job."""

    nodes: tuple[Node, ...]
    checks: tuple[str, ...]
    records: Mapping[str, Record] = {}  # none for a test of idle nodes that are in service
    partners: tuple[Node, ...] = ()
    burn_in_seconds: int = 0
    excused: Mapping[str, str] = {}  # by node, a storm's check that drained it past the cap

    @property
    def everyone(self) -> list[str]:
        return [node.name for node in (*self.nodes, *self.partners)]


def reserved_by_others(reservations: Iterable[Reservation], until: float) -> dict[str, str]:
    """Their users' jobs could start on a node that we undrain."""
    soon = (r for r in reservations if not r.ours and (r.active or (r.start or 0) < until))
    return {node: reservation.name for reservation in soon for node in expand(reservation.nodes)}


def obstacle(node: Node, reserved: Mapping[str, str]) -> str:
    """Why a drained node of ours cannot be tested now. DOWN under our reason is Slurm's own doing."""
    if node.name in reserved:
        return f"wait for the end of reservation {reserved[node.name]}"
    if not node.partitions:
        return "wait until one of its partitions is up"
    if not node._replace(states=node.states - {"down"}).answers:
        return "wait until it answers"
    return "" if node.idle or "down" in node.states else "wait for its jobs to end"


def is_unsettled(node: Node) -> bool:
    return "down" not in node.states and not node.states.isdisjoint(
        ("completing", "not_responding", "no_respond")
    )


def excess(records: Iterable[Record], at: Situation, cap: int) -> dict[str, str]:
    """Hooks race, so a storm can drain more than the cap. The last ones, by node, with the storm's check."""
    seen: Counter[str] = Counter()
    late = {}
    for record in sorted((r for r in records if r.storm), key=lambda r: (r.since, r.node)):
        if (check := reasons.parsed(record.reason).check) and check in at.storms:
            seen[check] += 1
            if seen[check] > cap:
                late[record.node] = check
    return late


def batches(
    due: Sequence[tuple[Node, Record]], at: Situation, room: int, excused: Mapping[str, str]
) -> Iterator[Batch]:
    """Those that have waited longest, first. A batch's nodes can share a job."""
    groups = defaultdict(list)
    for node, record in sorted(due, key=lambda item: (item[1].due, item[1].since))[: max(0, room)]:
        burn_in = reasons.BurnIn.of(reasons.parsed(record.reason))
        alone = node.name if record.alone or "down" in node.states else ""
        seconds = burn_in.seconds if burn_in else 0
        groups[policy.checks_for(record, at.settings), seconds, node.gpus, node.partitions, alone].append(
            (node, record)
        )
    for (checks, seconds, *_), members in groups.items():
        for first in range(0, len(members), at.settings.batch_nodes):
            share = members[first : first + at.settings.batch_nodes]
            records = {record.node: record for _, record in share}
            yield Batch(tuple(node for node, _ in share), checks, records, (), seconds, excused)


def wants_partners(batch: Batch) -> int:
    """The fewest that are of use: one partner can show that a link works, but not that it is fast."""
    if any(reasons.parsed(record.reason).check in NEED_PARTNERS for record in batch.records.values()):
        return 1
    return _PARTNERS if len(batch.nodes) <= _PARTNERS and set(batch.checks) & set(NEED_PARTNERS) else 0


def with_partners(batch: Batch, idle: Iterable[Node], switches: Mapping[str, str]) -> Batch:
    first = batch.nodes[0]
    like = [
        node for node in idle if node.gres == first.gres and set(node.partitions) >= set(first.partitions)
    ]
    like.sort(key=lambda node: switches.get(node.name) != switches.get(first.name))
    return batch._replace(partners=tuple(like[:_PARTNERS])) if len(like) >= wants_partners(batch) else batch


def wanted_partitions(pending: Iterable[Job]) -> set[str]:
    """Where jobs wait for nodes, rather than for a time or another job."""
    waiting = (job for job in pending if not job.reason or job.reason.startswith(_WAITS_FOR_NODES))
    return {partition for job in waiting if job.name != "gpucheck" for partition in job.partitions}


def overdue(
    idle: Iterable[Node], tested: Mapping[str, float], wanted: Collection[str], at: Situation
) -> Batch | None:
    """Idle nodes whose last test is old, the oldest first, where no job is waiting."""
    settings = at.settings
    old = [n for n in idle if at.now - tested.get(n.name, 0) > settings.idle_test_hours * 3600]
    old = sorted(
        (n for n in old if set(n.partitions).isdisjoint(wanted)), key=lambda n: tested.get(n.name, 0)
    )
    like = [node for node in old if (node.gpus, node.partitions) == (old[0].gpus, old[0].partitions)]
    return Batch(tuple(like[: settings.idle_test_nodes]), settings.checks) if like else None


def next_step(record: Record, blocked: str, at: Situation) -> str:
    """In words, for `status` and `why`."""
    if record.stage == policy.HELD:
        return FOR_A_PERSON
    if record.stage == policy.REBOOTING:
        return "wait for its new boot, then test"
    if at.overrides.paused or blocked:
        return blocked or "wait for the end of the pause"
    if remedy := policy.remedy(record, at):
        return f"{remedy}, then test"
    action = reasons.parsed(record.reason).action
    unaided = f"; the sweeper may not {action} it" * (
        record.confirmed and action in (Action.RESET, Action.REBOOT)
    )
    return ("test when its fault has gone" if record.watched else "test") + unaided
