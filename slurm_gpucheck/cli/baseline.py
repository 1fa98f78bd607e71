"""`gpucheck baseline`."""

from pathlib import Path

import click

from slurm_gpucheck.cli.output import finish, json_option, print_json, print_line, print_table
from slurm_gpucheck.cli.settings import load_config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Status
from slurm_gpucheck.model.text import number

_TOLERANCE = click.option(
    "--tolerance", type=click.FloatRange(0, 99), metavar="PERCENT", help="How far a figure may fall short."
)


@click.group()
def baseline() -> None:
    """Save a baseline from a scan's results, or compare results with one."""


@baseline.command()
@click.argument("results", type=Path)
@click.argument("file", type=Path)
@_TOLERANCE
@json_option
def save(results: Path, file: Path, tolerance: float | None, as_json: bool) -> None:
    """Write the figures of RESULTS to FILE. Its figures for other profiles and node counts stay."""
    from slurm_gpucheck.baseline import file as baseline_file
    from slurm_gpucheck.baseline.model import Baseline, figures_of, of_good_nodes
    from slurm_gpucheck.scan import folder

    failed = folder.doubted(folder.load_results(results))
    samples = of_good_nodes(folder.load_samples(results), failed)
    if not (figures := figures_of(samples)):
        raise GpucheckError(f"{results} holds no figure of a node that passed")
    old = baseline_file.load(str(file)) if file.exists() else Baseline({})
    if old.bobber:
        raise GpucheckError(f"{file} is one of Bobber's, and stays as it is: name another file")
    new = Baseline({**old.figures, **figures}, old.tolerance if tolerance is None else tolerance)
    baseline_file.save(new, str(file))
    if as_json:
        print_json(baseline_file.to_json(new))
    else:
        left_out = f"; {len(failed)} node(s) that did not pass and the totals are left out" * bool(failed)
        print_line(f"{file}: {len(figures)} figure(s) saved, tolerance {new.tolerance:g}%{left_out}")


@baseline.command()
@click.argument("results", type=Path)
@click.argument("file", required=False)
@_TOLERANCE
@json_option
def compare(results: Path, file: str | None, tolerance: float | None, as_json: bool) -> None:
    """Compare RESULTS with the baseline FILE, ours or Bobber's; by default the site's. A miss exits 2."""
    from slurm_gpucheck.baseline import compare as comparing
    from slurm_gpucheck.baseline import file as baseline_file
    from slurm_gpucheck.baseline import site
    from slurm_gpucheck.config.baseline import BaselineSettings
    from slurm_gpucheck.scan import folder

    if not file:
        settings = load_config().section(BaselineSettings)
        file, tolerance = settings.file, site.tolerance_of(settings) if tolerance is None else tolerance
    if not file:
        raise click.UsageError("name a baseline, or set [baseline] file")
    verdict = comparing.compare(baseline_file.load(file), folder.load_samples(results), tolerance)
    if as_json:
        print_json(
            {
                "schema": SCHEMA,
                "status": verdict.status.value,
                "tolerance_percent": verdict.tolerance,
                "comparisons": [comparison.to_json() for comparison in verdict.comparisons],
                "unmeasured": [place._asdict() for place in verdict.unmeasured],
            }
        )
        finish(verdict.status)
    if (
        shown := [c for c in verdict.comparisons if c.status is Status.FAIL or c.sample.node is None]
        or verdict.comparisons
    ):
        print_table(
            ("STATUS", "FIGURE", "NODES", "ON", "EXPECTED", "MEASURED", "UNIT", "DIFFERENCE"),
            (
                (
                    c.status, c.sample.place.name, c.sample.nodes,
                    " ".join(filter(None, [c.sample.node or "all", c.sample.measurement.device])),
                    number(c.expected), number(c.sample.measurement.value), c.sample.measurement.unit,
                    f"{c.difference_percent:+.1f}%",
                )
                for c in shown
            ),
        )  # fmt: skip
    counts = f"{len(verdict.misses)} of {len(verdict.comparisons)} figures miss"
    counts += f" at a tolerance of {verdict.tolerance:g}%"
    print_line(
        "baseline:", verdict.status, f"({counts}; {len(verdict.unmeasured)} of its figures were not measured)"
    )
    finish(verdict.status)
