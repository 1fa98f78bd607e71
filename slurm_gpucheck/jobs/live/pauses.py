"""Stalls that end by themselves."""

from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, State
from slurm_gpucheck.jobs.live.roles import Member, Role
from slurm_gpucheck.jobs.live.scene import Scene, Verdict, named, named_which

_LONGEST_SAVE = 1800.0  # seconds of silent output


def harmless_pause(scene: Scene) -> Verdict | None:
    """A checkpoint, a compile and a slow start all look like a hang to the ranks that wait."""
    # A function's name excuses only a rank that may be at work in it. A job can hang in its checkpoint code.
    at_work = list(scene.working)
    if not scene.quiet_for(_LONGEST_SAVE):
        at_work += scene.having(Role.BLOCKED) + [member for member in scene.having(Role.AWAY) if member.woke]
    reasons = {
        "writes files, as in a checkpoint": scene.having(Role.WRITES),
        "reads files": scene.having(Role.READS),
        "compiles": [member for member in at_work if member.reading.compiles],
        "has busy child processes, as in a compile": scene.having(Role.HELPED),
        "saves or loads a checkpoint": [member for member in at_work if member.reading.saves],
        "waits for a file system": scene.having(Role.STUCK),
    }
    for reason, members in reasons.items():
        if members:
            summary = f"The job is not hung: the others wait for {named_which(members)} {reason}."
            sure = members[0].role in (Role.WRITES, Role.READS)
            return Verdict(State.HEALTHY, Cause.NONE, Confidence.HIGH if sure else Confidence.MEDIUM, summary)
    late = _not_yet_connected(scene)
    if scene.is_starting or late:
        whom = f" The others wait for {named(late)}." if late else ""
        summary = f"The job is still starting: its ranks have not all met.{whom}"
        state = State.HEALTHY if scene.working else State.UNKNOWN
        cause = Cause.NONE if scene.working else Cause.UNKNOWN
        return Verdict(state, cause, Confidence.MEDIUM, summary, (), ("Look again in a few minutes.",))
    return None


def _not_yet_connected(scene: Scene) -> list[Member]:
    """Young ranks that have no connection, although all the waiting ranks have."""
    if not all(member.sample.connections for member in scene.waiting):
        return []
    return [member for member in scene.members if member.is_young and member.sample.connections == 0]
