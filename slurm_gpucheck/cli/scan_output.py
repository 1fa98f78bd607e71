"""What `scan` prints for a person."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

import click

from slurm_gpucheck.baseline.model import is_speed
from slurm_gpucheck.cli.output import print_json, print_line, print_table
from slurm_gpucheck.model.results import SCHEMA, Finding, Status
from slurm_gpucheck.model.text import number
from slurm_gpucheck.scan import planner, scaling
from slurm_gpucheck.scan.allocation import Choice
from slurm_gpucheck.scan.engine import Outcome
from slurm_gpucheck.scan.request import Request
from slurm_gpucheck.system.hostlist import fold

_IN_PAIRS = ("rails", "net", "rdma", "nccl", "train")


def print_plan(request: Request, choice: Choice, switches: Mapping[str, str], as_json: bool) -> None:
    paired = [check for check in _IN_PAIRS if check in request.checks]
    rounds = planner.screening(planner.Field(choice.nodes, switches)) if paired else []
    if as_json:
        plan = {
            "nodes": fold(choice.nodes),
            "partition": choice.partition,
            "rounds": rounds,
            **request._asdict(),
        }
        print_json({"schema": SCHEMA, "status": Status.SKIP.value, "nodes": [], "plan": plan})
        return
    where = f"in job {choice.job_id}" if choice.job_id else f"in a new exclusive job in {choice.partition}"
    print_line(
        f"Would run {', '.join(request.checks)} at level {request.level} on {fold(choice.nodes)}, {where}."
    )
    if request.counts or request.iterations > 1:
        counts = ", ".join(map(str, request.counts or [len(choice.nodes)]))
        print_line(f"{request.iterations} iteration(s) on each of {counts} node(s).")
    for place, pairs in enumerate(rounds, 1):
        print_line(f"Round {place} of {', '.join(paired)}:", " ".join("+".join(pair) for pair in pairs))
    if rounds:
        uplinks = ", and good nodes test the uplinks" * (
            len({switches.get(node) for node in choice.nodes}) > 1
        )
        print_line(
            f"Then each suspect or odd node meets good partners{uplinks}. Unlike nodes are not paired."
        )


def print_outcome(outcome: Outcome, drained: Sequence[str], folder: Path) -> None:
    _print_figures(outcome)
    groups: dict[tuple[Status, str, str], list[tuple[str, Finding]]] = defaultdict(list)
    for report in outcome.reports:
        troubled = {f.check for f in report.findings if f.status in (Status.FAIL, Status.UNKNOWN)}
        for finding in (f for f in report.findings if f.status is not Status.PASS or f.check not in troubled):
            # Passes differ in their figures, which the table above has.
            text = (
                re.sub(r"(?<![\w/])\d[\d.,e+]*", "N", finding.message)
                if finding.status is Status.PASS
                else finding.message
            )
            groups[finding.status, finding.check, text].append((report.node, finding))
    rows = [
        (
            status,
            check,
            fold(node for node, _ in group),
            group[0][1],
            group[0][0] * (len({f.message for _, f in group}) > 1),
        )
        for (status, check, _), group in groups.items()
    ]
    rows += [(finding.status, finding.check, "(all)", finding, "") for finding in outcome.shared]
    rows.sort(key=lambda row: list(Status).index(row[0]))
    print_table(
        ("STATUS", "CHECK", "NODES", "ACTION", "FINDING"),
        (
            (*row, f.action if f.action.rank else "", f"as on {example}: " * bool(example) + f.message)
            for *row, f, example in rows
        ),
    )
    for command in dict.fromkeys(
        f"{nodes}: {line}" for _, check, nodes, f, _ in rows if check == "rails" for line in f.evidence
    ):
        print_line("  ", command)
    if drained:
        print_line(f"Drained {fold(drained)}.")
    print_line("scan:", outcome.status, f"(saved in {folder})")


def _print_figures(outcome: Outcome) -> None:
    by_name = defaultdict(list)
    for report in outcome.reports:
        for m in (m for m in report.measurements if is_speed(m.unit)):
            by_name[f"{m.check}.{m.name}", m.unit].append((m.value, report.node))
    if by_name:
        rows = (
            (
                name,
                unit,
                f"{number(min(found)[0])} ({min(found)[1]})",
                number(median(v for v, _ in found)),
                f"{number(max(found)[0])} ({max(found)[1]})",
            )
            for (name, unit), found in by_name.items()
        )
        print_table(("BY NODE", "UNIT", "LEAST", "MEDIAN", "MOST"), rows)
        click.echo()
    points = scaling.points(outcome.scaling)
    if len({point.nodes for point in points}) > 1:
        print_table(
            ("SCALING", "UNIT", "NODES", "MEDIAN", "LEAST", "MOST", "EFFICIENCY"),
            ((*p[:3], *map(number, p[3:6]), f"{p.efficiency:.0f}%") for p in points),
        )
        click.echo()
    elif totals := {f"{s.measurement.check}.{s.measurement.name}" for s in outcome.samples if s.node is None}:
        print_table(
            ("ALL TOGETHER", "UNIT", "VALUE"), ((*p[:2], number(p.value)) for p in points if p.name in totals)
        )
        click.echo()
