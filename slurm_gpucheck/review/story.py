"""What `why` tells about a node or a job."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.reason import PREFIX, Reason
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.node import state
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.model import Job
from slurm_gpucheck.system import hostlist
from slurm_gpucheck.system.locations import node_name

_EVENTS = 300
_EPILOG_SECONDS = 120.0


def timeline(history: HistoryReader, node: str) -> list[Event]:
    """On the node itself, its own journal counts too."""
    events = history.events(nodes=[node], limit=_EVENTS)
    return _with_journal(events) if node == node_name() else events


def _with_journal(events: list[Event]) -> list[Event]:
    known = {(event.time, event.message) for event in events}
    own = (Event.of(entry.finding, entry.time, node_name(), "hook") for entry in state.journal())
    return sorted(
        [*events, *(e for e in own if (e.time, e.message) not in known)], key=lambda event: event.time
    )


def faults(events: Sequence[Event], reason: Reason | None) -> list[Finding]:
    """The latest of each finding in the node's last spell out of service, the failures first."""
    ends = [e.time for e in events if e.kind in (Kind.RESUMED, Kind.RETURNED)]
    began = max([0, *(ends if reason else ends[:-1])])
    latest = {(e.check, e.device): e for e in events if e.kind is Kind.FINDING and e.time > began}
    found = [
        Finding(
            e.check or "",
            Status(e.status),
            e.message,
            Action(e.action),
            e.device,
            e.evidence,
            e.serial,
            e.job,
        )
        for e in latest.values()
    ]
    if reason and reason.check and all(finding.check != reason.check for finding in found):
        found.append(Finding(reason.check, Status.FAIL, reason.text, reason.action or Action.NONE))
    return sorted(found, key=lambda finding: (finding.status is not Status.FAIL, -finding.action.rank))


class JobStory(NamedTuple):
    job: Job | None
    events: list[Event]

    @property
    def blamed(self) -> list[str]:
        return sorted({event.node for event in self.events if event.status == "fail"})


def of_job(history: HistoryReader, slurm: CommandSlurm, job_id: str, now: float) -> JobStory:
    """What names the job, and what hooks found on its nodes while it ran."""
    job, nodes = None, []
    with suppress(SlurmError):
        nodes = slurm.nodes()
        job = next(iter(slurm.jobs("--states=all", f"--jobs={job_id}")), None)
    with suppress(SlurmError):
        job = job or next(iter(slurm.accounted_jobs(f"--jobs={job_id}")), None)
    job_id = job.id if job else job_id
    events = [event for event in _with_journal(history.events(job=job_id)) if event.job == job_id]
    names = hostlist.expand(job.nodes) if job else []
    start, end = (job and job.start) or now, ((job and job.end) or now) + _EPILOG_SECONDS
    if names:
        during = history.events(nodes=names, kinds=[Kind.FINDING], since=start, until=end)
        events += [e for e in during if e.status == "fail" and e.job is None and e.actor == "hook"]

    told = re.findall(rf"{PREFIX}([\w.-]+): (.*?\])", job.admin_comment if job else "")
    reasons = [(name, Reason.parse(PREFIX + text), start) for name, text in told]
    for node in (node for node in nodes if node.our_reason and node.our_reason.action):
        named = re.search(rf"\bjob {job_id}\b", node.reason)
        if named or (
            node.name in names and start <= (node.reason_time or 0) <= end and " job " not in node.reason
        ):
            reasons.append((node.name, node.our_reason, node.reason_time or now))
    for name, reason, time in reasons:
        if reason and not any((e.node, e.check, e.status) == (name, reason.check, "fail") for e in events):
            finding = Finding(reason.check or "", Status.FAIL, reason.text, reason.action or Action.NONE)
            events.append(Event.of(finding, time, name, "hook"))
    return JobStory(job, sorted(events, key=lambda event: event.time))
