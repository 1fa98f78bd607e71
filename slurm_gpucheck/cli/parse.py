"""`gpucheck parse`."""

import importlib

import click

from slurm_gpucheck.cli.output import finish, json_option, print_findings, print_json, print_table
from slurm_gpucheck.model.results import Report
from slurm_gpucheck.system.files import MIB, read_text
from slurm_gpucheck.system.locations import node_name

# Each has a module in deep/tools whose `judge(text)` returns findings and measurements.
TOOLS = ("nccl-tests", "dcgm", "neper", "iperf3", "perftest", "fio", "mdtest")
MAX_SIZE = 64 * MIB


@click.command()
@click.argument("tool", type=click.Choice(TOOLS, case_sensitive=False))
@click.argument("file")
@json_option
def parse(tool: str, file: str, as_json: bool) -> None:
    """Judge the saved output of an outside tool. FILE may be - for standard input."""
    text = read_text("/dev/stdin" if file == "-" else file, MAX_SIZE, errors="replace")
    adapter = importlib.import_module(f"slurm_gpucheck.tools.{tool.replace('-', '_')}")
    findings, measurements = adapter.judge(text)
    report = Report(node_name(), tuple(findings), tuple(measurements), deep=True)
    if as_json:
        print_json(report.to_json())
    else:
        if report.measurements:
            rows = ((m.name, f"{m.value:,.6g}", m.unit, m.device) for m in report.measurements)
            print_table(("MEASUREMENT", "VALUE", "UNIT", "DEVICE"), rows)
        print_findings(report._replace(node=file))
    finish(report.status)
