"""Which nodes are tested now, and which of them share a job. It changes nothing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.model.incident import Incident, Stage, Watch
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.slurm.model import DOCTOR_RESERVATION, Job, Node, Reservation
from slurm_gpucheck.slurm.placement import Placement
from slurm_gpucheck.sweeper import debt, policy
from slurm_gpucheck.sweeper.situation import Situation
from slurm_gpucheck.system.hostlist import expand

JOB_NAME = "gpucheck"
FOR_A_PERSON = "repair it, then run `gpucheck release`"
FOR_SIGN_OFF = "it has passed: sign it off with `gpucheck release`"
_WAITS_FOR_NODES = ("Resources", "Priority", "ReqNodeNotAvail", "Nodes required", "Reservation")


class Batch(NamedTuple):
    """One fence and one job."""

    nodes: tuple[Node, ...]
    checks: tuple[str, ...]
    incidents: Mapping[str, Incident] = {}  # none for a test of nodes that are in service
    partners: tuple[Node, ...] = ()
    burn_in_seconds: int = 0
    excused: Mapping[str, str] = {}  # by node, a storm's check that drained it past the cap
    replaces: tuple[str, ...] = ()  # reservations that kept its suspect nodes for this test
    no_partner_cause: str = ""  # why it has no partner, if it wants one

    @property
    def everyone(self) -> list[str]:
        return [node.name for node in (*self.nodes, *self.partners)]


def reserved_by_others(reservations: Iterable[Reservation], until: float) -> dict[str, Reservation]:
    """By node, a reservation that is active before `until`. Of several, one for maintenance is given."""
    others = [found for found in reservations if not found.ours or found.name == DOCTOR_RESERVATION]
    soon = [
        found for found in others if found.active or ((found.start or 0) < until and not found.never_begins)
    ]
    soon.sort(key=lambda reservation: reservation.is_maintenance)
    return {node: reservation for reservation in soon for node in expand(reservation.nodes)}


def obstacle(node: Node, reserved: Mapping[str, Reservation]) -> str:
    """Why a drained node of ours cannot be tested now. DOWN under our reason is Slurm's own doing."""
    reservation = reserved.get(node.name)
    if reservation and reservation.is_maintenance:  # a fence keeps out the jobs of any other reservation
        return (
            f"wait for the end of reservation {reservation.name}, whose jobs could start during a test; "
            f"if it is no maintenance, run `{reservation.command_to_end_maintenance}`"
        )
    if not node.partitions:
        return "wait until one of its partitions is up"
    if "invalid_reg" in node.states:
        return "repair it and restart slurmd: Slurm finds less on it than slurm.conf promises"
    if node.is_powered_down or "powering_up" in node.states:
        return "wake it from Slurm's power saving, then test"
    as_if_up = node._replace(states=node.states - {"down"}) if "down" in node.states else node
    if not as_if_up.answers:
        return "wait until it answers"
    return "" if node.idle or "down" in node.states else "wait for its jobs to end"


def is_unsettled(node: Node) -> bool:
    """Whether it is in a state that usually passes in a moment."""
    passing = ("completing", "not_responding", "no_respond")
    return "down" not in node.states and not node.states.isdisjoint(passing)


def excess(incidents: Iterable[Incident], at: Situation, cap: int) -> dict[str, str]:
    """Hooks race, so a storm can drain more than the cap. The last ones, by node, with the storm's check.

    Those are drains that the breaker should have held back. A node that owes anything else is none of them.
    """
    seen: Counter[str] = Counter()
    late = {}
    for incident in sorted((i for i in incidents if i.in_storm), key=lambda i: (i.since, i.node)):
        check = incident.reason.check
        if check and check in at.storms:
            seen[check] += 1
            if seen[check] > cap and incident.owed == {check}:
                late[incident.node] = check
    return late


def batches(
    due: Sequence[tuple[Node, Incident]],
    at: Situation,
    room: int,
    excused: Mapping[str, str],
    placement: Placement,
) -> Iterator[Batch]:
    """Those that have waited longest, first. A batch's nodes can share a job."""
    groups = defaultdict(list)
    for node, incident in sorted(due, key=lambda item: (item[1].due, item[1].since))[: max(0, room)]:
        burn_in = incident.reason.burn_in
        seconds = burn_in.seconds if burn_in else 0
        own_job = node.name if incident.needs_own_job or "down" in node.states else ""
        alike = debt.checks_to_run(incident, at), seconds, _kind(node, placement), own_job
        groups[alike].append((node, incident))
    for (checks, seconds, *_), members in groups.items():
        size = _largest_job(members[0][0], at.settings.batch_nodes, placement)
        for first in range(0, len(members), size):
            share = members[first : first + size]
            nodes = tuple(node for node, _ in share)
            incidents = {incident.node: incident for _, incident in share}
            yield Batch(nodes, checks, incidents, burn_in_seconds=seconds, excused=excused)


def _kind(node: Node, placement: Placement) -> tuple[int, tuple[str, ...], str]:
    """Nodes of one kind can share a job."""
    return node.gpus, node.partitions, placement.island_of(node)


def _largest_job(node: Node, wanted: int, placement: Placement) -> int:
    return min(wanted, placement.job_sizes(node).most or wanted)


def wanted_partitions(pending: Iterable[Job]) -> set[str]:
    """Where jobs wait for nodes, rather than for a time or another job."""
    waiting = (job for job in pending if not job.reason or job.reason.startswith(_WAITS_FOR_NODES))
    return {partition for job in waiting if job.name != JOB_NAME for partition in job.partitions}


def suite_for(nodes: Sequence[Node], at: Situation) -> Batch:
    """A test of nodes that are in service."""
    return Batch(tuple(nodes), tuple(check for check in at.checks.deep if check in at.checks.suite))


def overdue(idle: Iterable[Node], tested: Mapping[str, float], at: Situation) -> list[Node]:
    """The nodes whose last test is old, the oldest first."""
    oldest_allowed = at.now - at.settings.idle_test_hours * 3600
    old = [node for node in idle if tested.get(node.name, 0) < oldest_allowed]
    return sorted(old, key=lambda node: tested.get(node.name, 0))


def idle_test(
    overdue_nodes: Sequence[Node], wanted: Collection[str], at: Situation, placement: Placement
) -> Batch | None:
    """A test of the first like nodes, outside the partitions where a job is waiting."""
    old = [node for node in overdue_nodes if set(node.partitions).isdisjoint(wanted)]
    if not old:
        return None
    like = [node for node in old if _kind(node, placement) == _kind(old[0], placement)]
    return suite_for(like[: _largest_job(old[0], at.settings.idle_test_nodes, placement)], at)


def next_step(incident: Incident, blocked_by: str, at: Situation) -> str:
    """In words, for `status` and `why`."""
    if incident.reason.awaits_sign_off:
        return FOR_SIGN_OFF
    if incident.stage is Stage.HELD:
        return FOR_A_PERSON
    if incident.upgrade:
        return f"upgrade gpucheck on the {incident.upgrade}, then test"
    if incident.stage is Stage.REBOOTING:
        return "wait for its new boot, then test"
    if blocked_by:
        return blocked_by
    if at.overrides.paused:
        return "wait for the end of the pause"
    if remedy := policy.next_remedy(incident, at):
        return f"{remedy.name}, then test"
    if rack := at.rack_incident_of(incident):
        return f"repair {rack.suspect} and reset the GPUs; the sweeper then tests it"
    step = "test when its fault has gone" if incident.watch is Watch.ON else "test"
    if incident.fault_confirmed and incident.reason.action in (Action.RESET, Action.REBOOT):
        return f"{step}; the sweeper is not allowed to {incident.reason.action} it"
    return step
