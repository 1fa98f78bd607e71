"""`gpucheck status`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import json_option, print_json, print_paragraph, print_table
from slurm_gpucheck.cli.status_orders import print_modes, print_orders, print_overrides
from slurm_gpucheck.cli.status_racks import print_incomplete_racks, print_rack_headline
from slurm_gpucheck.drain.gpu_holds import GUARD_PREFIX
from slurm_gpucheck.model.text import span
from slurm_gpucheck.system.hostlist import fold

if TYPE_CHECKING:
    from slurm_gpucheck.review.fleet import Fleet
    from slurm_gpucheck.review.outage import Outage
    from slurm_gpucheck.review.recent_warnings import NodeWarning


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show what is out of service, why, and what happens next."""
    fleet = api.status()
    if as_json:
        print_json(fleet.to_json())
        return
    _print_headline(fleet)
    _print_outages(fleet)
    print_incomplete_racks(fleet.racks)
    _print_reserved(fleet)
    print_orders(fleet.orders)
    _print_held_back(fleet)
    _print_unchecked(fleet)
    _print_warnings("In service, with a warning in the last day:", fleet.warnings, fleet.time)
    _print_footer(fleet)


def _print_footer(fleet: "Fleet") -> None:
    click.echo()
    print_modes(fleet.orders.modes)
    print_paragraph(fleet.sweeper.describe(fleet.time), "Sweeper: ")
    for text in fleet.not_known:
        print_paragraph(text, "Not known: ")


def _print_headline(fleet: "Fleet") -> None:
    totals = fleet.totals
    counts = (
        f"{totals.nodes:,} nodes: {totals.in_service:,} in service, "
        f"{totals.drained_by_gpucheck:,} drained by gpucheck, {totals.out_by_others:,} out by others"
    )
    print_paragraph(f"{counts}, {totals.reserved:,} reserved" if totals.reserved else counts)
    print_rack_headline(fleet.racks, fleet.time)
    for check in fleet.storms:
        print_paragraph(f"no more nodes are drained for {check}, and remedies have stopped", "STORM: ")
    print_overrides(fleet.overrides)


def _print_outages(fleet: "Fleet") -> None:
    """Like nodes share a row. Ours come first, and then the larger groups."""
    groups: dict[tuple[object, ...], list[Outage]] = defaultdict(list)
    for outage in fleet.out:
        if outage.reason:
            fault = outage.cause, outage.reason.word, outage.owed, outage.slurms_reason
            groups[fault, outage.next_step, outage.problem].append(outage)
        else:
            groups[outage.owner, outage.text].append(outage)
    if groups:
        click.echo()
        ordered = sorted(groups.values(), key=lambda group: (not group[0].ours, -len(group)))
        print_table(
            ("COUNT", "NODES", "OWNER", "CAUSE", "ACTION", "AGE", "TESTS", "OWES", "REASON", "NEXT"),
            [_outage_row(group, fleet.time) for group in ordered],
        )


def _outage_row(group: Sequence["Outage"], now: float) -> tuple[object, ...]:
    first = group[0]
    ages = sorted(now - outage.since for outage in group if outage.since)
    tests = sorted(outage.tests_run for outage in group if outage.tests_run is not None)
    word = first.reason.word if first.reason else ""
    return (
        len(group),
        fold(outage.node.name for outage in group),
        first.owner,
        first.cause,
        word if word != first.cause else "",
        _range([span(age) for age in ages]),
        _range([str(count) for count in tests]),
        ", ".join(first.owed),
        _example({outage.node.name: _reason_text(outage) for outage in group}),
        first.outlook(now),
    )


def _reason_text(outage: "Outage") -> str:
    if outage.slurms_reason:
        return f"{outage.phrase}; then Slurm wrote: {outage.slurms_reason}"
    return outage.phrase


def _range(ordered: Sequence[str]) -> str:
    if not ordered:
        return ""
    return ordered[0] if ordered[0] == ordered[-1] else f"{ordered[0]}-{ordered[-1]}"


def _example(text_by_node: dict[str, str]) -> str:
    """The first node's text, with its name if the others' differ."""
    node, text = next(iter(text_by_node.items()))
    return text if len(set(text_by_node.values())) == 1 else f"on {node}: {text}"


def _print_reserved(fleet: "Fleet") -> None:
    groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for reserved in fleet.reserved:
        purpose = "a gpucheck test" if reserved.ours else "maintenance"
        if (reserved.reservation or "").startswith(GUARD_PREFIX):
            purpose = "a held GPU"
        groups[purpose, reserved.reservation].append(reserved.node)
    if groups:
        click.echo("\nReserved, so users' jobs cannot start there:")
        rows = [(len(nodes), fold(nodes), *key) for key, nodes in groups.items()]
        print_table(("COUNT", "NODES", "FOR", "RESERVATION"), rows)


def _print_held_back(fleet: "Fleet") -> None:
    groups: dict[tuple[str | None, ...], dict[str, str]] = defaultdict(dict)
    for node, held in fleet.held_back.items():
        groups[held.why, held.reason.check, held.reason.word][node] = held.reason.text
    if groups:
        click.echo("\nIn service with a fault, because the drain was held back:")
        rows = [(len(texts), fold(texts), *key, _example(texts)) for key, texts in groups.items()]
        print_table(("COUNT", "NODES", "HELD BACK BY", "CAUSE", "ACTION", "REASON"), rows)


def _print_unchecked(fleet: "Fleet") -> None:
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for each in fleet.unchecked:
        groups[each.kind][each.node] = each.message
    if groups:
        click.echo("\nIn service, but not fully checked:")
        rows = [(len(texts), fold(texts), kind, _example(texts)) for kind, texts in groups.items()]
        print_table(("COUNT", "NODES", "HOOKS ARE", "WHY"), rows)


def _print_warnings(title: str, warnings: Sequence["NodeWarning"], now: float) -> None:
    groups: dict[str, list[NodeWarning]] = defaultdict(list)
    for warning in sorted(warnings, key=lambda warning: -warning.time):
        groups[warning.check].append(warning)
    rows = []
    for check, group in groups.items():
        texts = {warning.node: warning.message for warning in group}
        rows.append((len(texts), fold(texts), check, f"{span(now - group[0].time)} ago", _example(texts)))
    if rows:
        click.echo(f"\n{title}")
        print_table(("COUNT", "NODES", "CHECK", "LATEST", "FINDING"), rows)
