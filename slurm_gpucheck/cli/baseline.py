"""`gpucheck baseline`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import (
    finish,
    json_option,
    print_json,
    print_line,
    print_paragraph,
    print_table,
)
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.model.text import counted, number

if TYPE_CHECKING:
    from slurm_gpucheck.baseline.compare import Comparison, Verdict

_TOLERANCE = click.option(
    "--tolerance", type=click.FloatRange(0, 99), metavar="PERCENT", help="How far a figure may fall short."
)
_HEADINGS = ("STATUS", "FIGURE", "NODES", "ON", "EXPECTED", "MEASURED", "UNIT", "DIFFERENCE")


@click.group()
def baseline() -> None:
    """Save a scan's figures, or compare a scan with saved ones."""


@baseline.command()
@click.argument("results", type=Path)
@click.argument("file", type=Path)
@_TOLERANCE
@json_option
def save(results: Path, file: Path, tolerance: float | None, as_json: bool) -> None:
    """Write the figures of RESULTS to FILE. Its figures for other profiles and node counts stay."""
    saved = api.baseline_save(results, file, tolerance=tolerance)
    if as_json:
        print_json(saved.to_json())
        return
    summary = (
        f"{file}: {counted(saved.figures_saved, 'figure')} saved, tolerance {saved.baseline.tolerance:g}%"
    )
    if saved.nodes_left_out:
        summary += (
            f"; {counted(len(saved.nodes_left_out), 'node')} that did not pass, and the totals, are left out"
        )
    print_paragraph(summary)


@baseline.command()
@click.argument("results", type=Path)
@click.argument("file", required=False)
@_TOLERANCE
@json_option
def compare(results: Path, file: str | None, tolerance: float | None, as_json: bool) -> None:
    """Compare the scan in RESULTS with the baseline FILE.

    FILE is ours or Bobber's, and by default the site's. A figure that falls short exits 2.
    """
    verdict = api.baseline_compare(results, file, tolerance=tolerance)
    if as_json:
        print_json(verdict.to_json())
    else:
        _print_verdict(verdict)
    finish(verdict.status)


def _print_verdict(verdict: "Verdict") -> None:
    misses_and_totals = [
        comparison
        for comparison in verdict.comparisons
        if comparison.status is Status.FAIL or comparison.sample.node is None
    ]
    if verdict.comparisons:
        print_table(_HEADINGS, map(_row, misses_and_totals or verdict.comparisons))
    summary = (
        f"Short by more than {verdict.tolerance:g}%: "
        f"{len(verdict.misses)} of {counted(len(verdict.comparisons), 'figure')}."
    )
    if verdict.unmeasured:
        summary += f" In the baseline, but not measured: {counted(len(verdict.unmeasured), 'figure')}."
    print_paragraph(summary)
    print_line("baseline:", verdict.status)


def _row(comparison: "Comparison") -> tuple[object, ...]:
    sample, measurement = comparison.sample, comparison.sample.measurement
    return (
        comparison.status,
        sample.place.name,
        sample.nodes,
        f"{sample.node or 'all'} {measurement.device or ''}".strip(),
        number(comparison.expected),
        number(measurement.value),
        measurement.unit,
        f"{comparison.difference_percent:+.1f}%",
    )
