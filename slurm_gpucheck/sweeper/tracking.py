"""Following what hooks, people, Slurm and time have done to a node that is not under test. Pure."""

from fnmatch import fnmatchcase

from slurm_gpucheck.drain import extra, ownership
from slurm_gpucheck.drain.breaker import ADOPTED
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.incident import Fault, Incident, Stage, Watch
from slurm_gpucheck.model.reason import PLANNED, RELEASED, TESTING, Reason
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper import events, policy
from slurm_gpucheck.sweeper.situation import Situation, Step

_SUSPENDED = ("powering_down", "powered_down", "powering_up")


def track(incident: Incident | None, node: Node, at: Situation) -> Step:
    follow = _out_of_service if node.out_of_service else _in_service
    step = follow(incident, node, at)
    if step.incident is None or not step.incident.is_open:
        return step
    incident = _in_storm(step.incident, at)
    if incident.powered_down != _is_suspended(node):
        incident = incident._replace(powered_down=_is_suspended(node))
    # A clock that was set back must not add its error to the wait.
    longest = (
        at.settings.reboot_seconds if incident.stage is Stage.REBOOTING else at.settings.max_retry_seconds
    )
    if incident.due > at.now + longest:
        incident = incident._replace(due=at.now + longest if incident.stage is Stage.REBOOTING else 0)
    if incident.stage is Stage.REBOOTING and at.now > incident.due and not at.overrides.paused:
        held = policy.held(incident, at, f"not back {at.settings.reboot_seconds:g} s after a reboot")
        return held._replace(events=step.events + held.events)
    return step if incident is step.incident else step._replace(incident=incident)


def _in_service(incident: Incident | None, node: Node, at: Situation) -> Step:
    saved = extra.saved_reason(node)
    if incident is None:
        if saved and _is_suspended(node):
            return _restored(following(None, node, saved, at), node, at)
        return Step(None)
    if not incident.is_open:
        return Step(None)
    # A suspend can drop the drain, and so can a boot that takes longer than ResumeTimeout.
    # A person's resume clears the reason, and a suspend does not.
    is_new_or_unresumed = not incident.powered_down or Reason.parse(node.reason) is not None
    was_suspended_since = _is_suspended(node) and is_new_or_unresumed
    has_booted_slowly = incident.stage is Stage.REBOOTING
    is_still_marked = saved is not None or not extra.is_usable(node)
    if was_suspended_since or (has_booted_slowly and is_still_marked):
        return _restored(following(incident, node, saved or incident.reason, at), node, at)
    returned = events.closing(Kind.RETURNED, at.now, incident, "resumed by hand, with no test", "a person")
    return Step(None, (returned,))


def _out_of_service(incident: Incident | None, node: Node, at: Situation) -> Step:
    shown, saved = Reason.parse(node.reason), extra.saved_reason(node)
    is_taken = incident is not None and not incident.is_open
    remembered = incident.reason if incident else None
    # Once a person has the node, what Slurm writes over their reason is theirs too.
    claim = None if is_taken and not node.our_reason else ownership.our_claim(node, remembered)
    if claim is None and _is_adopted(node, at):
        claim = saved or remembered or Reason(Action.RECHECK.value, node.reason, ADOPTED)
        return following(incident, node, claim, at)._replace(must_write=True)
    if claim is None:
        if incident is None and saved:
            incident = following(None, node, saved, at).incident
            return Step(incident and incident.moved_to(Stage.TAKEN))
        return taken(incident, node, at) if incident else Step(None)
    reason = before_its_test(claim, saved or remembered)
    if saved and reason.word != RELEASED:  # an older hook overwrites a reason with no regard for its debt
        reason = reason.owing(saved.owed)
    step = following(incident, node, reason, at)
    if shown is None or "drain" not in node.states:
        return _restored(step, node, at)
    assert step.incident
    return step._replace(must_write=shown.word == TESTING or not step.incident.owed <= shown.owed)


def before_its_test(reason: Reason, earlier: Reason | None) -> Reason:
    """`testing` stands in for another reason. With that one lost, the node still owes what it owed."""
    if reason.word != TESTING:
        return reason
    if earlier and earlier.word != TESTING:
        return earlier.owing(reason.also_owes)
    check = None if reason.check in PLANNED else reason.check
    return Reason(Action.RECHECK.value, "its test did not finish", check, reason.also_owes)


def following(incident: Incident | None, node: Node, reason: Reason, at: Situation) -> Step:
    """The incident of a node that is out for this reason: a new one, or the old one with its debt."""
    opened: tuple[Event, ...] = ()
    if incident is None or not incident.is_open:
        since = min(at.now, node.reason_time or at.now)
        by_a_hook = reason.action is not None and reason.check != ADOPTED
        actor = "hook" if by_a_hook else node.reason_user or "sweeper"
        opened = (events.about_reason(Kind.DRAINED, since, node.name, reason, actor),)
        old_debt = incident.owed if incident else frozenset()
        incident = Incident(node.name, reason, since, owed=old_debt)
    elif reason.says_the_same_as(incident.reason):
        if reason.owed <= incident.owed:
            return Step(incident)
        return Step(incident._replace(owed=incident.owed | reason.owed))
    return Step(_with_new_reason(incident, reason, at), opened)


def _with_new_reason(incident: Incident, reason: Reason, at: Situation) -> Incident:
    if reason.word == RELEASED:  # the one thing but a pass that pays the debt
        fresh = Incident(incident.node, reason, incident.since, owed=reason.owed)
        return fresh._replace(evidence_saved=incident.evidence_saved)
    if reason.action and reason.check:
        incident = incident.with_faults(Fault(at.now, reason.check, reason.action, reason.text))
    return incident.moved_to(Stage.HELD if reason.needs_a_person else Stage.WAITING)._replace(
        reason=reason,
        owed=incident.owed | reason.owed,
        due=0,
        watch=Watch.OFF,
        fault_confirmed=False,
        in_storm=False,
        has_rebooted=False,
    )


def taken(incident: Incident, node: Node, at: Situation) -> Step:
    """A person has put their own reason on the node. Should it become ours again, it owes what it owed."""
    if not incident.is_open:
        return Step(incident)
    event = events.closing(Kind.TAKEN, at.now, incident, node.reason, node.reason_user or "a person")
    return Step(incident.moved_to(Stage.TAKEN), (event,))


def _restored(step: Step, node: Node, at: Situation) -> Step:
    assert step.incident
    if node.out_of_service:
        what = f"Slurm had set it {'+'.join(sorted(node.states))}: {node.reason}"
    else:
        what = "Slurm had dropped the drain, at a suspend or after a slow boot"
    event = Event(at.now, node.name, Kind.RESTORED, what, step.incident.reason.check)
    return Step(step.incident, (*step.events, event), must_write=True)


def _in_storm(incident: Incident, at: Situation) -> Incident:
    """A fault that a storm explains needs no person, whatever its action."""
    reason = incident.reason
    if incident.in_storm or not (reason.action and reason.check in at.storms and at.is_recent(incident)):
        return incident
    if incident.stage is Stage.HELD:
        incident = incident.moved_to(Stage.WAITING)
    return incident._replace(in_storm=True)


def _is_adopted(node: Node, at: Situation) -> bool:
    if not at.may_intervene(node.name) or "drain" not in node.states or "down" in node.states:
        return False
    return any(fnmatchcase(node.reason, pattern) for pattern in at.settings.adopt)


def _is_suspended(node: Node) -> bool:
    return not node.states.isdisjoint(_SUSPENDED)
