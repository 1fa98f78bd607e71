"""`gpucheck deep`."""

import atexit
import gc
from typing import Any

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.deep_options import api_arguments, deep_options, running
from slurm_gpucheck.cli.output import finish, json_option, print_findings, print_json, print_table
from slurm_gpucheck.model.results import Report, Status
from slurm_gpucheck.model.text import number

# The measurements in each table of GPUs, with their headings. Either table fits 80 columns.
_WORK = {
    "memory_tested": "TESTED",
    "memory_bandwidth": "MEMORY",
    "bf16": "BF16",
    "fp16": "FP16",
    "clock": "CLOCK",
    "temperature": "TEMP",
}
_COPIES = {"hbm": "COPY", "host_to_device": "FROM HOST", "device_to_host": "TO HOST", "peer_copy": "TO PEERS"}


@click.command()
@deep_options
@click.option("--gpus", default="", metavar="A,B", help="Only these GPUs, by number, PCI address or UUID.")
@click.option(
    "--inject",
    multiple=True,
    metavar="FAULT[:GPU]",
    help="Plant a fault to prove the alarms: bit-flip, wrong-product, bad-sm, bad-units, bad-copy or slow.",
)
@json_option
def deep(gpus: str, inject: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run deep checks on this node.

    By default: fast, memory, compute and bandwidth, and at level full also dcgm.
    """
    atexit.register(gc.freeze)  # Python's last collections take 25 ms, and this command leaves nothing open
    names = [name for name in gpus.split(",") if name]
    with running(log=False) as progress:
        result = api.deep(gpus=names, inject=inject, progress=progress, **api_arguments(options))
    if as_json:
        print_json(result.to_json())
    else:
        _print_gpus(result.report, _WORK)
        _print_gpus(result.report, _COPIES)
        _print_other_figures(result.report)
        print_findings(result.report, result.not_run)
    finish(result.status)


def _print_gpus(report: Report, headings: dict[str, str]) -> None:
    addresses = [gpu.address for gpu in report.gpus]
    figures = {(m.device, m.name): m for m in report.measurements if m.device in addresses}
    units = {name: m.unit for name in headings for m in figures.values() if m.name == name}
    if not units:
        return
    rows: list[tuple[object, ...]] = [("", "", "", *units.values())]
    for index, address in enumerate(addresses):
        cells = [number(figures[address, name].value) if (address, name) in figures else "" for name in units]
        statuses = [finding.status for finding in report.findings if finding.device == address]
        if any(cells):
            statuses.append(Status.PASS)
        if statuses:
            rows.append((index, address, max(statuses, key=list(Status).index), *cells))
    print_table(("GPU", "ADDRESS", "STATUS", *(headings[name] for name in units)), rows)
    click.echo()


def _print_other_figures(report: Report) -> None:
    addresses = {gpu.address for gpu in report.gpus}
    others = [m for m in report.measurements if m.device not in addresses]
    if others:
        rows = [(m.check, m.name, number(m.value), m.unit) for m in others]
        print_table(("CHECK", "MEASUREMENT", "VALUE", "UNIT"), rows)
        click.echo()
