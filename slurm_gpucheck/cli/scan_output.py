"""What `scan` prints for a person."""

import re
from collections import defaultdict
from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

import click

from slurm_gpucheck.api.scan import ScanPlan, ScanResult
from slurm_gpucheck.baseline.model import is_speed
from slurm_gpucheck.cli.output import print_line, print_paragraph, print_table
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.text import counted, number
from slurm_gpucheck.scan import scaling
from slurm_gpucheck.scan.draining import Drains
from slurm_gpucheck.scan.outcome import Outcome
from slurm_gpucheck.system.hostlist import fold

_FIGURE = re.compile(r"(?<![\w/])\d[\d.,e+]*")
_HELD_BACK_BY = {"paused": "gpucheck is paused", "silenced": "a silence", "breaker": "the breaker"}


class _Row(NamedTuple):
    nodes: str
    finding: Finding


def print_plan(plan: ScanPlan) -> None:
    request, choice, rounds = plan.request, plan.choice, plan.rounds
    where = f"in job {choice.job_id}" if choice.job_id else f"in a new exclusive job in {choice.partition}"
    print_paragraph(
        f"Would run {', '.join(request.checks)} at level {request.level} on {fold(choice.nodes)}, {where}."
    )
    if request.counts or request.iterations > 1:
        counts = ", ".join(map(str, request.counts or [len(choice.nodes)]))
        print_paragraph(f"{counted(request.iterations, 'iteration')} at each of these node counts: {counts}.")
    for place, pairs in enumerate(rounds, 1):
        names = " ".join("+".join(pair) for pair in pairs)
        print_line(f"Round {place} of {', '.join(plan.checks_in_pairs)}:", names)
    if rounds:
        later = "Then each suspect or odd node meets good partners"
        if len({plan.switches.get(node) for node in choice.nodes}) > 1:
            later += ", and good nodes test the uplinks"
        print_paragraph(f"{later}. Unlike nodes are not paired.")


def print_result(result: ScanResult) -> None:
    _print_by_node(result.outcome)
    _print_totals(result.outcome)
    _print_findings(result.outcome)
    _print_drains(result.drains)
    if result.not_run:
        print_paragraph(", ".join(result.not_run), "Not run: ")
    print_line("scan:", result.status, f"(saved in {result.folder})")


def _print_findings(outcome: Outcome) -> None:
    rows = [*_grouped(outcome), *(_Row("(all)", finding) for finding in outcome.shared)]
    rows.sort(key=lambda row: list(Status).index(row.finding.status))
    print_table(
        ("STATUS", "CHECK", "NODES", "ACTION", "FINDING"),
        [
            (f.status, f.check, nodes, None if f.action is Action.NONE else f.action, f.message)
            for nodes, f in rows
        ],
    )
    commands = (f"{nodes}: {line}" for nodes, f in rows if f.check == "rails" for line in f.evidence)
    for command in dict.fromkeys(commands):
        print_line("  ", command)


def _grouped(outcome: Outcome) -> list[_Row]:
    """Nodes with like findings share a row. Passes differ in their figures, which the tables above have."""
    groups: dict[tuple[Status, str, str], dict[str, Finding]] = defaultdict(dict)
    for report in outcome.reports:
        troubled = {f.check for f in report.findings if f.status in (Status.FAIL, Status.UNKNOWN)}
        for finding in report.findings:
            if finding.status is not Status.PASS:
                groups[finding.status, finding.check, finding.message][report.node] = finding
            elif finding.check not in troubled:
                groups[Status.PASS, finding.check, _FIGURE.sub("N", finding.message)][report.node] = finding
    rows = []
    for by_node in groups.values():
        node, example = next(iter(by_node.items()))
        if any(finding.message != example.message for finding in by_node.values()):
            example = example._replace(message=f"as on {node}: {example.message}")
        rows.append(_Row(fold(by_node), example))
    return rows


def _print_drains(drains: Drains) -> None:
    if drains.drained:
        print_paragraph(f"Drained {fold(drains.drained)}.")
    for why, nodes in _by_value(drains.held_back).items():
        print_paragraph(
            f"Held back from a drain, and still in service: {nodes} ({_HELD_BACK_BY.get(why, why)})."
        )
    for why, nodes in _by_value(drains.not_drained).items():
        print_paragraph(f"Did not drain {nodes}: {why}")


def _by_value(by_node: Mapping[str, str]) -> dict[str, str]:
    return {value: fold(n for n in by_node if by_node[n] == value) for value in by_node.values()}


def _print_by_node(outcome: Outcome) -> None:
    by_name = defaultdict(list)
    for report in outcome.reports:
        for m in report.measurements:
            if is_speed(m.unit):
                by_name[f"{m.check}.{m.name}", m.unit].append((m.value, report.node))
    rows = []
    for (name, unit), figures in by_name.items():
        least, most = (f"{number(value)} ({node})" for value, node in (min(figures), max(figures)))
        rows.append((name, unit, least, number(median(value for value, _ in figures)), most))
    if rows:
        print_table(("BY NODE", "UNIT", "LEAST", "MEDIAN", "MOST"), rows)
        click.echo()


def _print_totals(outcome: Outcome) -> None:
    points = scaling.points(outcome.scaling)
    totals = {f"{s.measurement.check}.{s.measurement.name}" for s in outcome.samples if s.node is None}
    if len({point.nodes for point in points}) > 1:
        rows = [
            (
                p.name,
                p.unit,
                p.nodes,
                number(p.value),
                number(p.least),
                number(p.most),
                f"{p.efficiency:.0f}%",
            )
            for p in points
        ]
        print_table(("SCALING", "UNIT", "NODES", "MEDIAN", "LEAST", "MOST", "EFFICIENCY"), rows)
        click.echo()
    elif totals:
        together = [(point.name, point.unit, number(point.value)) for point in points if point.name in totals]
        print_table(("ALL TOGETHER", "UNIT", "VALUE"), together)
        click.echo()
