"""`gpucheck deep`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from slurm_gpucheck.cli.deep_options import deep_options, overrides, running
from slurm_gpucheck.cli.output import finish, json_option, print_findings, print_json, print_table
from slurm_gpucheck.cli.settings import load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.results import Report, Status, worst
from slurm_gpucheck.model.text import number

if TYPE_CHECKING:
    from slurm_gpucheck.scan.request import Request

_BY_GPU = {
    "memory_tested": "TESTED", "memory_bandwidth": "MEMORY", "bf16": "BF16", "fp16": "FP16", "hbm": "COPY",
    "host_to_device": "FROM HOST", "device_to_host": "TO HOST", "peer_copy": "PEERS", "clock": "CLOCK",
    "temperature": "TEMP",
}  # fmt: skip


@click.command()
@deep_options
@click.option("--gpus", default="", metavar="A,B", help="Only these GPUs, by number, PCI address or UUID.")
@click.option(
    "--inject",
    multiple=True,
    metavar="FAULT[:GPU]",
    help="Plant a fault to prove the alarms: bit-flip, wrong-product, bad-sm, bad-copy or slow.",
)
@json_option
def deep(gpus: str, inject: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run deep checks on this node: by default fast, memory, compute and bandwidth, and dcgm at `full`."""
    from slurm_gpucheck.baseline.model import Sample, medians
    from slurm_gpucheck.deep import suite
    from slurm_gpucheck.scan.request import Request, check_names, overridden, tables_of

    config, level = load_config(), options["level"] or "quick"
    checks = check_names(options["checks"] or ["fast", *suite.GPU_CHECKS, *["dcgm"] * (level == "full")])
    local = [check for check in checks if check in suite.LOCAL_CHECKS]
    others = tuple(check for check in checks if check not in local)
    if others and gpus:
        raise click.UsageError(f"--gpus does not apply to {others[0]}: set CUDA_VISIBLE_DEVICES")
    own = suite.Request(local, level, options["duration"], list(filter(None, gpus.split(","))), inject)
    tables = overridden(tables_of(config), overrides(options))
    reports, raw = [], dict[str, Any]()
    with running(log=False) as progress:
        for _ in range(options["iterations"] or 1):
            if local or inject:
                report, raw = suite.run(config, own, progress)
                reports.append(report)
            if others:
                reports.append(
                    _by_the_scan_engine(
                        config, Request(others, level, tables=tables, insist=others), progress
                    )
                )
    figures = medians(Sample(measurement) for each in reports for measurement in each.measurements)
    report = reports[0]._replace(
        findings=tuple(dict.fromkeys(finding for each in reports for finding in each.findings)),
        measurements=tuple(sample.measurement for sample in figures),
    )
    if as_json:
        print_json(report.to_json() | {"raw": raw})
    else:
        _print_figures(report)
        print_findings(report)
    finish(report.status)


def _by_the_scan_engine(config: Config, request: "Request", progress: Callable[[str], None]) -> Report:
    from slurm_gpucheck.scan import engine
    from slurm_gpucheck.scan.session import Setting, ThisNode
    from slurm_gpucheck.system.locations import node_name

    outcome = engine.run(Setting(config, ThisNode(config), progress=progress), request, [node_name()])
    return outcome.reports[0]._replace(findings=(*outcome.reports[0].findings, *outcome.shared))


def _print_figures(report: Report) -> None:
    addresses = [gpu.address for gpu in report.gpus]
    figures = {(m.device, m.name): m for m in report.measurements if m.device in addresses}
    units = {m.name: m.unit for name in _BY_GPU for m in figures.values() if m.name == name}
    rows = []
    for index, address in enumerate(addresses):
        cells = [number(m.value) if (m := figures.get((address, name))) else "" for name in units]
        statuses = [f.status for f in report.findings if f.device == address]
        if any(cells) or statuses:
            rows.append(
                (
                    index,
                    address,
                    worst(statuses) if any(cells) else max(statuses, key=list(Status).index),
                    *cells,
                )
            )
    if units:
        print_table(
            ("GPU", "ADDRESS", "STATUS", *(f"{_BY_GPU[name]} {unit}" for name, unit in units.items())), rows
        )
        click.echo()
    if rest := [m for m in report.measurements if m.device not in addresses]:
        print_table(
            ("CHECK", "MEASUREMENT", "VALUE", "UNIT"),
            ((m.check, m.name, number(m.value), m.unit) for m in rest),
        )
        click.echo()
