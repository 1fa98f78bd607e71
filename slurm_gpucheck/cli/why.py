"""`gpucheck why`."""

import re
import time
from collections.abc import Sequence

import click

from slurm_gpucheck.cli.history import print_events, print_measurements
from slurm_gpucheck.cli.output import json_option, notice, print_json, print_line
from slurm_gpucheck.cli.settings import connect, load_config, open_history
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.reason import Withheld
from slurm_gpucheck.model.results import SCHEMA, Action, Finding, Report, Status
from slurm_gpucheck.model.text import clock, span
from slurm_gpucheck.review import fleet, story
from slurm_gpucheck.review.advice import advice_for
from slurm_gpucheck.system import hostlist

_SHOWN_EVENTS = 20


@click.command()
@click.argument("node", required=False)
@click.option("--job", metavar="ID", help="For a job that died: was it the hardware, and on which node?")
@json_option
def why(node: str | None, job: str | None, as_json: bool) -> None:
    """Explain a node's drain: the timeline, the evidence, what it means and what to do."""
    if bool(node) == bool(job):
        raise click.UsageError("name one node, or give --job")
    if job and not re.fullmatch(r"\d+([_+]\d+)?", job):
        raise click.UsageError(f"{job!r:.40} is no job id")
    if node and hostlist.expand(node) != [node]:
        raise click.UsageError("name one node; `gpucheck status` and `gpucheck history` take many")
    _about_node(node, as_json) if node else _about_job(str(job), as_json)


def _about_node(name: str, as_json: bool) -> None:
    history, now, node = open_history(), time.time(), None
    events = story.timeline(history, name)
    try:
        node = connect(load_config()).node(name)
    except SlurmError as error:
        if not events:
            raise
        notice(f"from the history alone: {error}")
    out = fleet.absence(node, history.record(name), now) if node and node.out_of_service else None
    withheld = Withheld.parse(node.comment) if node and not out else None
    faults = story.faults(events, out.reason if out else withheld and withheld.reason)
    measured = history.measurements(nodes=[name], latest=True)
    if as_json:
        report = Report(name, tuple(faults), tuple(m.measurement for m in measured)).to_json()
        current = (
            out.to_json()
            if out
            else {
                "status": "warn" if withheld else "pass" if node else "unknown",
                "action": "none",
                "reason": "",
            }
        )
        print_json(
            report | current | {key: report[key] for key in ("findings", "measurements")}
            | {"would_drain": withheld and str(withheld), "events": [event.to_json() for event in events]}
            | {"advice": [advice_for(fault, name)._asdict() for fault in faults]}
        )  # fmt: skip
        return
    if out:
        age = span(now - (out.since or now))
        print_line(f"{name} has been out of service for {age}, by {out.owner}: {out.node.reason}")
        print_line(f"Next: {out.next_step}")
    elif node:
        print_line(
            f"{name} is in service." + (f" A hook would have drained it: {withheld}" if withheld else "")
        )
    _print_faults(name, faults, current=bool(out or withheld))
    if measured:
        click.echo("\nLatest test figures")
        print_measurements(measured)
    if steps := [event for event in events if event.kind is not Kind.FINDING or event.actor == "hook"]:
        click.echo("\nTimeline")
        print_events(steps[-_SHOWN_EVENTS:], with_node=False)


def _print_faults(node: str, faults: Sequence[Finding], current: bool) -> None:
    for fault in faults:
        click.echo()
        print_line(*["earlier:"] * (not current), fault.status, f"[{fault.check}] {fault.message}")
        advice = advice_for(fault, node)
        lines = [f"serial:   {fault.serial}"] * bool(fault.serial) + [
            f"evidence: {line}" for line in fault.evidence
        ]
        if current and fault.status is not Status.UNKNOWN:
            lines += [f"means:    {advice.means}"] * bool(advice.means) + [
                f"do:       {step}" for step in advice.steps
            ]
        for line in lines:
            print_line(" ", line)


def _about_job(job_id: str, as_json: bool) -> None:
    told = story.of_job(open_history(), connect(load_config()), job_id, time.time())
    job, blamed = told.job, told.blamed
    if not job and not told.events:
        raise GpucheckError(f"neither Slurm nor the history knows job {job_id}")
    if as_json:
        print_json(
            {
                "schema": SCHEMA,
                "status": "fail" if blamed else "pass",
                "job": job_id,
                "state": job and job.state,
            }
            | {
                "hardware": bool(blamed),
                "nodes": blamed,
                "events": [event.to_json() for event in told.events],
            }
        )
        return
    if job:
        print_line(
            f"Job {job_id} is {job.state}"
            + (f", on {job.nodes} from {clock(job.start)}." if job.nodes and job.start else ".")
        )
    if blamed:
        print_line(f"It met a fault of the node on {hostlist.fold(blamed)}.")
    else:
        print_line("No fault of a node is on record for it." + " These warnings are:" * bool(told.events))
    for event in told.events:
        _print_faults(event.node, [_finding(event)], current=True)


def _finding(event: Event) -> Finding:
    message = f"{event.node}, {clock(event.time)}: {event.message}"
    return Finding(
        event.check or "",
        Status(event.status or "warn"),
        message,
        Action(event.action or "none"),
        event.device,
        event.evidence,
        event.serial,
    )
