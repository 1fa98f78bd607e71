"""`gpucheck configcheck`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, print_json, print_line, print_table
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.system import hostlist

if TYPE_CHECKING:
    from slurm_gpucheck.api.configcheck import ConfigcheckResult
    from slurm_gpucheck.review.inventory import Inventory


@click.command()
@click.option(
    "--nodes", "-w", default="", metavar="LIST", help="A host list. By default this allocation's, or all."
)
@click.option("--partition", "-p", default="", help="Only this partition's nodes.")
@click.option("--golden", help="Compare with this TOML file, and not with the majority.")
@click.option("--save-golden", type=Path, help="Write the majority's values as such a file.")
@click.option("--no-diff", is_flag=True, help="Only print what was found.")
@click.option("--local", is_flag=True, help="Verify this node's CUDA or ROCm installation, with no Slurm.")
@json_option
def configcheck(
    nodes: str,
    partition: str,
    golden: str | None,
    save_golden: Path | None,
    no_diff: bool,
    local: bool,
    as_json: bool,
) -> None:
    """Show the nodes whose software, firmware or settings differ.

    Exits 1 for a difference from the majority, and 2 for one from a golden file or a conflict of versions.
    """
    result = api.configcheck(
        nodes, partition=partition, golden=golden, save_golden=save_golden, compare=not no_diff, local=local
    )
    if as_json:
        print_json(result.to_json())
        finish(result.status)
    _print_facts(result, everything=no_diff)
    if local:
        for inventory in result.inventories.values():
            _print_devices(inventory)
    _print_findings(result)
    print_line(
        "configcheck:", result.status, f"({len(result.inventories)} of {len(result.reports)} nodes read)"
    )
    finish(result.status)


def _print_facts(result: "ConfigcheckResult", everything: bool) -> None:
    """Equal nodes together, the largest set first. Later sets of a group show only what differs."""
    equal: dict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    for node, inventory in result.inventories.items():
        equal[tuple(inventory.facts.items())].append(node)
    groups_shown = set()
    for nodes in sorted(equal.values(), key=len, reverse=True):
        inventory = result.inventories[nodes[0]]
        facts = {key: value for key, value in inventory.facts.items() if value}
        heading = ""
        if inventory.group in groups_shown and not everything:
            usual = result.majorities[inventory.group]
            facts = {
                key: value for key, value in facts.items() if key != "profile" and usual.get(key) != value
            }
            heading = "differs in" if facts else "the same, as far as they were read"
        groups_shown.add(inventory.group)
        rows = [(f"  {key}", value) for key, value in facts.items()]
        print_table((f"{hostlist.fold(nodes)} ({len(nodes)})", heading), rows)
        click.echo()


def _print_devices(inventory: "Inventory") -> None:
    if inventory.gpus:
        cards = [(gpu.number, gpu.address, gpu.name, gpu.serial, gpu.vbios) for gpu in inventory.gpus]
        print_table(("GPU", "ADDRESS", "MODEL", "SERIAL", "VBIOS"), cards)
    if inventory.devices:
        devices = [(ordinal, *device) for ordinal, device in enumerate(inventory.devices)]
        print_table(("DEVICE", "MODEL", "CAPABILITY", "SMS", "MEMORY MiB"), devices)
    click.echo()


def _print_findings(result: "ConfigcheckResult") -> None:
    groups: dict[tuple[Status, str], list[str]] = defaultdict(list)
    for report in result.reports:
        for finding in report.findings:
            groups[finding.status, finding.message].append(report.node)
    if groups:
        rows = [(status, hostlist.fold(nodes), message) for (status, message), nodes in groups.items()]
        print_table(("STATUS", "NODES", "FINDING"), rows)
