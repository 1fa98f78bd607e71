"""Giving fenced nodes their verdicts, and taking down a fence that a dead sweeper left."""

import threading
from collections.abc import Collection, Mapping

from slurm_gpucheck.drain import extra, fence_name, ownership
from slurm_gpucheck.model.incident import Incident, Stage
from slurm_gpucheck.model.reason import TESTING, Reason
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.sweeper import policy, tracking
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.fence import Fence
from slurm_gpucheck.sweeper.situation import Situation, Step
from slurm_gpucheck.system.hostlist import expand

_LATE_WRITE_SECONDS = 1.0


def is_still_ours(node: Node, incident: Incident, slurm_had_cause: bool) -> bool:
    """For a node in our fence: false once anyone else has given it a reason.

    Anyone can type Slurm's words, so they count as Slurm's only if it had cause to write them.
    """
    if not node.out_of_service:
        return True
    if Reason.parse(node.reason) is None:
        is_invalid = "invalid_reg" in node.states
        return ownership.is_taken_out_by_slurm(node) and (slurm_had_cause or is_invalid)
    claim = ownership.our_claim(node, incident.reason)
    if claim is None:
        return False
    return claim.word == TESTING or (claim.says_the_same_as(incident.reason) and claim.owed <= incident.owed)


def settle(
    context: Context, incidents: Mapping[str, Incident], steps: Mapping[str, Step], troubled: Collection[str]
) -> None:
    """Writes each step, unless someone else has given its node a reason meanwhile.

    `troubled` are the nodes on which the test did not end cleanly, so that Slurm may have drained them.
    """
    door, steps = context.door, dict(steps)

    def is_ours(node: Node) -> bool:
        return is_still_ours(node, incidents[node.name], node.name in troubled)

    def may_return(node: Node) -> bool:
        is_unharmed = "down" not in node.states and (node.our_reason or not node.out_of_service)
        return bool(is_unharmed) and is_ours(node)

    passed = [name for name, step in steps.items() if step.incident is None]
    resumed = door.resume(passed, may_return)
    context.keep_all({name: steps.pop(name) for name in resumed})
    at = context.situation()
    for name in set(passed) - set(resumed):
        steps[name] = policy.interrupted(incidents[name], at, "it passed, but could not be resumed just then")
    reasons = {name: at.as_written(step.incident) for name, step in steps.items() if step.incident}
    context.keep_all({name: steps.pop(name) for name in door.keep_out(reasons, is_ours)})
    fresh = {node.name: node for node in context.slurm.nodes(list(steps))}
    context.keep_all({name: _left_to_others(incidents[name], fresh.get(name), at) for name in steps})


def _left_to_others(incident: Incident, node: Node | None, at: Situation) -> Step:
    """A new reason of ours, such as a hold, is followed in the next pass. Any other is a person's."""
    if node and node.out_of_service and Reason.parse(node.reason) is None:
        return tracking.taken(incident, node, at)
    return Step(incident.moved_to(Stage.WAITING))


def recover(context: Context, left: Reservation, stop: threading.Event) -> None:
    """Takes down a fence that no test owns. Its nodes have proved nothing, so they stay out."""
    log.warning("taking down %s, which an unfinished test left", left.name)
    fence = Fence(context, left.name)
    context.sleep(_LATE_WRITE_SECONDS)  # a controller that has just thawed may still hold a write of ours
    fence.end_job()
    at, stored = context.situation(), context.archive.incidents()
    found = {}
    for node in context.slurm.nodes(expand(left.nodes)):
        step = _unfinished(node, stored, left, at)
        if step:
            found[node.name] = step
    context.keep_all(found)
    incidents = {name: step.incident for name, step in found.items() if step.incident}
    steps = {name: policy.interrupted(incident, at) for name, incident in incidents.items()}
    settle(context, incidents, steps, troubled=incidents)
    fence.close()


def _unfinished(node: Node, stored: Mapping[str, Incident], left: Reservation, at: Situation) -> Step | None:
    """The incident of a node that the fence left without its verdict, rebuilt from Slurm if need be."""
    incident, saved, shown = stored.get(node.name), extra.saved_reason(node), node.our_reason
    if incident and incident.stage is Stage.TESTING:
        return Step(incident)
    if node.name not in fence_name.drained_nodes(left) or (shown and shown.word != TESTING):
        return None
    if node.out_of_service and not shown and not ownership.is_taken_out_by_slurm(node):
        return None
    if incident and not incident.is_open and node.out_of_service:
        return None
    earlier = saved or (incident.reason if incident else None)
    if not (earlier or shown) and _has_no_debt(node, stored, left):
        return None
    # With nothing else to go by, it owes all that any node of its fence owed.
    testing = shown or Reason(TESTING)
    if not earlier and not testing.check:
        testing = testing.owing(fence_name.recent_drains(left))
    return tracking.following(incident, node, tracking.before_its_test(testing, earlier), at)


def _has_no_debt(node: Node, stored: Mapping[str, Incident], left: Reservation) -> bool:
    """For a node in a fence of which neither Slurm nor the history has a reason."""
    if fence_name.tells_nodes_apart(left):
        return extra.is_usable(node)  # it passed, and only its resume removed the copy of its reason
    return any(name in stored for name in expand(left.nodes))  # the history is whole, so it was lent
