"""`gpucheck why`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.events import label_of, message_of, print_measurement_ranges
from slurm_gpucheck.cli.output import json_option, print_json, print_paragraph, print_table
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.model.text import clock, span
from slurm_gpucheck.review.advice import Advice, advice_for
from slurm_gpucheck.review.timeline import finding_of
from slurm_gpucheck.system import hostlist

if TYPE_CHECKING:
    from slurm_gpucheck.review.job_story import JobStory
    from slurm_gpucheck.review.node_story import Fault, NodeStory

_SHOWN_EVENTS = 20
_HEADINGS = {Status.FAIL: "Fault", Status.WARN: "Warning", Status.UNKNOWN: "Not checked"}
_JOB_STATES = {
    "completed": "completed",
    "failed": "failed",
    "cancelled": "was cancelled",
    "timeout": "ran out of time",
    "out_of_memory": "ran out of memory",
    "node_fail": "ended when a node failed",
    "preempted": "was preempted",
    "requeued": "was requeued",
    "running": "is running",
    "pending": "is pending",
    "completing": "is ending",
}


@click.command()
@click.argument("node", required=False)
@click.option("--job", metavar="ID", help="For a job that died: was it the hardware, and on which node?")
@json_option
def why(node: str | None, job: str | None, as_json: bool) -> None:
    """Explain a node's drain, and say what to do."""
    if node and not job:
        node_story = api.why(node)
        if as_json:
            print_json(node_story.to_json())
        else:
            _print_node(node_story)
    elif job and not node:
        job_story = api.why_job(job)
        if as_json:
            print_json(job_story.to_json())
        else:
            _print_job(job_story)
    else:
        raise click.UsageError("name one node, or give --job")


def _print_node(story: "NodeStory") -> None:
    _print_state(story)
    for text in story.not_known:
        print_paragraph(text, "Not known: ")
    for fault in story.faults:
        if fault.current:
            _print_finding(fault.finding, _when_seen(fault), fault.advice)
    earlier = [fault for fault in story.faults if not fault.current and fault.last_seen]
    if earlier:
        click.echo("\nEarlier, and not seen since")
        rows = [
            (clock(fault.last_seen or 0), fault.finding.status, fault.finding.check, fault.finding.message)
            for fault in earlier
        ]
        print_table(("LAST SEEN", "STATUS", "CHECK", "FINDING"), rows)
    if story.measurements:
        click.echo("\nLatest test figures")
        print_measurement_ranges(story.measurements)
    _print_timeline(story)


def _print_state(story: "NodeStory") -> None:
    name, outage = story.name, story.outage
    if outage:
        age = f" for {span(story.time - outage.since)}" if outage.since else ""
        how = "taken out by Slurm" if outage.by_slurm else f"drained by {outage.owner}"
        print_paragraph(f"{name} has been out of service{age}, {how}.")
        if not any(fault.current and fault.finding.message in outage.text for fault in story.faults):
            print_paragraph(outage.phrase, "Reason: ")
        if outage.slurms_reason:
            print_paragraph(outage.slurms_reason, "Slurm then wrote: ")
        if outage.owed:
            print_paragraph(", ".join(outage.owed), "Owes a pass of: ")
        print_paragraph(outage.outlook(story.time), "Next: ")
    elif story.reserved:
        purpose = "a gpucheck test" if story.reserved.ours else "maintenance"
        print_paragraph(f"{name} is reserved for {purpose}, so users' jobs cannot start there.")
    elif story.held_back:
        print_paragraph(
            f"{name} is in service with a fault. Its drain was held back ({story.held_back.why})."
        )
    elif story.node:
        print_paragraph(f"{name} is in service.")


def _when_seen(fault: "Fault") -> str:
    if not fault.first_seen or not fault.last_seen:
        return ""
    first, last = clock(fault.first_seen), clock(fault.last_seen)
    return first if first == last else f"first {first}, last {last}"


def _print_finding(finding: Finding, seen: str, advice: Advice) -> None:
    click.echo()
    print_paragraph(finding.message, f"{_HEADINGS.get(finding.status, 'Note')} [{finding.check}]: ")
    details = [("seen", seen), ("job", finding.job), ("serial", finding.serial)]
    details += [("evidence", line) for line in dict.fromkeys(finding.evidence)]
    if finding.status is not Status.UNKNOWN:
        details += [("means", advice.means), *(("do", step) for step in advice.steps)]
    for label, text in details:
        if text:
            print_paragraph(text, f"  {label + ':':<10}")


def _print_timeline(story: "NodeStory") -> None:
    """A fault that is described above is not quoted again."""
    described = [fault.finding.message for fault in story.faults]
    rows = []
    for event in _steps(story.events)[-_SHOWN_EVENTS:]:
        repeats = any(message in event.message for message in described)
        if repeats and event.kind is Kind.FINDING and not event.job:
            continue
        text = message_of(event)
        if repeats:
            text = f"in job {event.job}" if event.job else ""
        rows.append((clock(event.time), label_of(event), event.check, event.actor, text))
    if rows:
        click.echo("\nTimeline")
        print_table(("TIME", "EVENT", "CHECK", "BY", "WHAT"), rows)


def _steps(events: Sequence[Event]) -> list[Event]:
    """A test's findings are left out, as the event that ends the test sums them up."""
    return [event for event in events if event.kind is not Kind.FINDING or event.actor == "hook"]


def _print_job(story: "JobStory") -> None:
    job = story.job
    if job:
        text = f"Job {story.id} {_JOB_STATES.get(job.state, f'is in state {job.state.upper()}')}."
        if job.nodes and job.start:
            text += f" It started on {job.nodes} at {clock(job.start)}."
        print_paragraph(text)
    if story.diagnosis:
        from slurm_gpucheck.cli.job_output import print_diagnosis

        click.echo()
        print_diagnosis(story.diagnosis)
        click.echo()
    failed = {event.node for event in story.events if event.status == Status.FAIL}
    if failed:
        print_paragraph(f"A node failed a check while it ran: see {hostlist.fold(failed)} below.")
    elif any(event.status == Status.WARN for event in story.events):
        print_paragraph("No node failed a check while it ran, but there were warnings.")
    elif story.not_known or story.events:
        print_paragraph("It is not known whether a node failed a check while it ran.")
    else:
        print_paragraph("No fault and no warning of its nodes is on record for its time.")
    for text in story.not_known:
        if not story.diagnosis or text not in story.diagnosis.unread:
            print_paragraph(text, "Not known: ")
    for event in story.events:
        finding = finding_of(event)._replace(job=None)
        advice = advice_for(finding, event.node, story.vendors[event.node])
        _print_finding(finding, f"on {event.node} at {clock(event.time)}", advice)
