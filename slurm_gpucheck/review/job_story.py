"""What `why --job` tells: the faults and warnings that nodes showed while a job ran."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.drain import extra, ownership
from slurm_gpucheck.history.model import LOST_JOURNAL, Event, Kind
from slurm_gpucheck.jobs.diagnosis import Cause, Diagnosis
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.reason import PREFIX, Reason
from slurm_gpucheck.model.results import SCHEMA, Action, Finding, Status
from slurm_gpucheck.review import gaps
from slurm_gpucheck.review.advice import vendor_of
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.review.timeline import with_own_journal
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import JobDetails, Node
from slurm_gpucheck.system import hostlist

_EPILOG_SECONDS = 120.0  # an epilog's finding comes a little after the job's end
_FETCH_SECONDS = 240.0  # in which the sweeper fetches the journal even of a node that cannot announce it


class JobStory(NamedTuple):
    id: str
    job: JobDetails | None  # None once Slurm has forgotten it
    events: Sequence[Event]  # findings, oldest first
    not_known: Sequence[str]
    diagnosis: Diagnosis | None = None
    vendors: Mapping[str, str] = {}  # of the nodes that have events

    @property
    def faulty_nodes(self) -> list[str]:
        names = {event.node for event in self.events if event.status == Status.FAIL}
        if self.diagnosis and self._is_diagnosed_as_hardware:
            names.update(self.diagnosis.suspect_nodes)
        return sorted(names, key=hostlist.natural_order)

    @property
    def _is_diagnosed_as_hardware(self) -> bool:
        return self.diagnosis is not None and self.diagnosis.cause in (Cause.GPU, Cause.NETWORK, Cause.HOST)

    @property
    def was_hardware(self) -> bool:
        return bool(self.faulty_nodes) or self._is_diagnosed_as_hardware

    @property
    def status(self) -> Status:
        if self.was_hardware:
            return Status.FAIL
        if any(event.status == Status.WARN for event in self.events):
            return Status.WARN
        return Status.UNKNOWN if self.not_known or self.events else Status.PASS

    def to_json(self) -> dict[str, Any]:
        diagnosis = self.diagnosis.to_json() if self.diagnosis else None
        return {
            "schema": SCHEMA,
            "status": self.status.value,
            "job": self.id,
            "state": self.job.state if self.job else None,
            "hardware": self.was_hardware,
            "nodes": self.faulty_nodes,
            "events": [event.to_json() for event in self.events],
            "not_known": list(self.not_known),
            "cause": diagnosis["cause"] if diagnosis else Cause.UNKNOWN.value,
            "culprits": diagnosis["culprits"] if diagnosis else [],
            "diagnosis": diagnosis,
        }


class _Window(NamedTuple):
    """Where and when a job ran."""

    nodes: list[str]
    start: float
    end: float


def read_job_story(asked_id: str, slurm: Slurm, history: OptionalHistory, now: float) -> JobStory:
    not_known = []
    job, nodes = None, []
    try:
        nodes = slurm.nodes()
        job = slurm.job_details(asked_id)
    except SlurmError as error:
        not_known.append(f"Slurm could not be asked: {error}")
    job_id = job.id if job else asked_id  # hooks know an array's task by its own number
    window = _Window([], now, now)
    if job:
        window = _Window(hostlist.expand(job.nodes), job.start or now, (job.end or now) + _EPILOG_SECONDS)

    events = _recorded_findings(history, job_id, window)
    for event in _told_by_slurm(job, job_id, nodes, window):
        failures = {(each.node, each.check) for each in events if each.status == Status.FAIL}
        if (event.node, event.check) not in failures:
            events.append(event)
    own_nodes = set(window.nodes)
    not_known += _what_hooks_have_not_told(job, [node for node in nodes if node.name in own_nodes], now)
    not_known += _lost_journals(history, window)
    if history.problem:
        not_known.append(history.problem)
    if not job and not events:
        raise GpucheckError(" ".join([f"neither Slurm nor the history knows job {asked_id}.", *not_known]))
    vendors = {node: vendor_of(node, history) for node in {event.node for event in events}}
    return JobStory(asked_id, job, sorted(events, key=lambda event: event.time), not_known, vendors=vendors)


def _what_hooks_have_not_told(job: JobDetails | None, nodes: Sequence[Node], now: float) -> list[str]:
    if job is None:
        return []
    untold = gaps.unfetched_findings(nodes)
    if job.state == "completing":
        untold.append(f"The job's epilog has not finished on {job.nodes}.")
    if blind := [node.name for node in nodes if extra.note(node, extra.BLIND)]:
        untold.append(f"Some checks of the hooks cannot look on {hostlist.fold(blind)}.")
    has_just_ended = job.end is not None and 0 <= now - job.end < _FETCH_SECONDS
    if has_just_ended and (mute := [node.name for node in nodes if not extra.is_usable(node)]):
        untold.append(f"The sweeper asks {hostlist.fold(mute)} for findings only every few minutes.")
    return untold


def _lost_journals(history: OptionalHistory, window: _Window) -> list[str]:
    if not window.nodes:
        return []
    findings = history.read(
        lambda reader: reader.events(
            nodes=window.nodes, kinds=[Kind.FINDING], since=window.start, until=window.end + _FETCH_SECONDS
        )
    )
    lost = {event.node: event.message for event in findings if event.check == LOST_JOURNAL}
    return [f"{node}: {message}." for node, message in sorted(lost.items())]


def _recorded_findings(history: OptionalHistory, job_id: str, window: _Window) -> list[Event]:
    """Those that name the job, and failures on its nodes while it ran that name no job."""
    named = history.read(lambda reader: reader.events(job=job_id, kinds=[Kind.FINDING]))
    events = [event for event in with_own_journal(named) if event.job == job_id]
    if window.nodes:
        during = history.read(
            lambda reader: reader.events(
                nodes=window.nodes, kinds=[Kind.FINDING], since=window.start, until=window.end
            )
        )
        by_hooks = [event for event in during if event.actor == "hook" and event.job is None]
        events += [event for event in by_hooks if event.status == Status.FAIL]
    first_of_each = {(event.node, event.check, event.message): event for event in reversed(events)}
    return list(first_of_each.values())


def _told_by_slurm(
    job: JobDetails | None, job_id: str, nodes: Sequence[Node], window: _Window
) -> Iterator[Event]:
    """From the note that a prolog left on the job, and from the reasons of drained nodes."""
    note = job.admin_comment if job else ""
    for name, text in re.findall(rf"{PREFIX}([\w.-]+): (.*?\])", note):
        if reason := Reason.parse(PREFIX + text):
            yield _as_event(reason, name, window.start)
    for node in nodes:
        reason = ownership.our_claim(node)
        if reason is None or reason.action is None:
            continue
        jobs_named = re.findall(r"\bjob (\d+)\b", reason.text)
        drained_at = node.reason_time or 0.0
        drained_meanwhile = node.name in window.nodes and window.start <= drained_at <= window.end
        if job_id in jobs_named or (drained_meanwhile and not jobs_named):
            yield _as_event(reason, node.name, drained_at or window.start)


def _as_event(reason: Reason, node: str, time: float) -> Event:
    finding = Finding(reason.check or "", Status.FAIL, reason.text, reason.action or Action.NONE)
    return Event.of(finding, time, node, "hook")
