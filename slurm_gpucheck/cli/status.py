"""`gpucheck status`."""

import time
from collections import defaultdict

import click

from slurm_gpucheck.cli.output import json_option, print_json, print_line, print_table
from slurm_gpucheck.cli.settings import connect, load_config, open_history
from slurm_gpucheck.model.text import clock, span
from slurm_gpucheck.review import fleet
from slurm_gpucheck.review.fleet import Absence, Fleet
from slurm_gpucheck.system.hostlist import fold


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show what is out of service, why, and what happens next."""
    config, now = load_config(), time.time()
    slurm = connect(config)
    view = fleet.view(config, slurm.nodes(), slurm.reservations(), open_history().records(), now)
    if as_json:
        print_json(view.to_json())
        return
    totals = view.totals
    print_line(
        f"{totals['nodes']:,} nodes: {totals['in_service']:,} in service, {totals['drained_by_gpucheck']:,} "
        f"drained by gpucheck, {totals['out_by_others']:,} out by others"
    )
    for check in view.storms:
        print_line(f"STORM: hooks drain no more nodes for {check}, and remedies have stopped")
    for override in view.overrides:
        print_line(
            f"{f'{override.check} is SILENCED' if override.check else 'PAUSED'} until {clock(override.until)}"
        )
    _print_out(view, now)
    _print_withheld(view)


def _range(texts: list[str]) -> str:
    return texts[0] if texts[0] == texts[-1] else f"{texts[0]}-{texts[-1]}"


def _print_out(view: Fleet, now: float) -> None:
    groups: dict[tuple[str, ...], list[Absence]] = defaultdict(list)
    for out in view.out:
        step = out.next_step.partition("; retest")[0]
        groups[
            (out.owner, out.cause, out.reason.word, step) if out.reason else (out.owner, "", "", out.text)
        ].append(out)
    rows = []
    for (owner, cause, word, _), group in sorted(
        groups.items(), key=lambda item: (item[0][0] != fleet.US, -len(item[1]))
    ):
        first = group[0]
        ages = [span(age) for age in sorted(now - out.since for out in group if out.since)] or [""]
        attempts = [str(n) for n in sorted(out.attempts for out in group if out.attempts is not None)] or [""]
        example = f"as on {first.node.name}: " * any(out.text != first.text for out in group)
        nodes = fold(out.node.name for out in group)
        rows.append(
            (
                len(group),
                nodes,
                owner,
                cause,
                word,
                _range(ages),
                _range(attempts),
                example + first.text,
                first.next_step,
            )
        )
    if rows:
        click.echo()
        print_table(("COUNT", "NODES", "OWNER", "CAUSE", "ACTION", "AGE", "TESTS", "REASON", "NEXT"), rows)


def _print_withheld(view: Fleet) -> None:
    groups = defaultdict(list)
    for node, withheld in view.withheld.items():
        groups[withheld.why, withheld.reason.check, withheld.reason.word].append(node)
    if groups:
        print_line("")
        print_line("In service, but a hook would have drained:")
        rows = (
            (len(nodes), fold(nodes), *key, view.withheld[nodes[0]].reason.text)
            for key, nodes in groups.items()
        )
        print_table(("COUNT", "NODES", "HELD BACK BY", "CAUSE", "ACTION", "REASON OF THE FIRST"), rows)
