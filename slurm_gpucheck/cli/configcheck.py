"""`gpucheck configcheck`."""

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from slurm_gpucheck.cli.output import finish, json_option, print_json, print_line, print_table
from slurm_gpucheck.cli.settings import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Finding, Report, Status, worst
from slurm_gpucheck.remote.steps import Answer, Steps
from slurm_gpucheck.system import hostlist
from slurm_gpucheck.system.files import write_bytes
from slurm_gpucheck.system.locations import node_name

_SECONDS = 120.0


@click.command()
@click.option(
    "--nodes", "-w", default="", metavar="LIST", help="A host list. By default this allocation's, or all."
)
@click.option("--partition", "-p", default="", help="Only this partition's nodes.")
@click.option("--golden", help="Compare with this TOML file, and not with the majority.")
@click.option("--save-golden", type=Path, help="Write the majority's values as such a file.")
@click.option("--no-diff", is_flag=True, help="Only print what was found.")
@click.option("--local", is_flag=True, help="Verify this node's CUDA installation, with no Slurm.")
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
    """Collect software, firmware and GPU modes through Slurm, and show the nodes that differ.

    Exits 1 for a difference from the majority, and 2 for one from a golden file or a conflict of versions.
    """
    import tomli_w

    from slurm_gpucheck.deep import inventory
    from slurm_gpucheck.review import drift

    config, expected = load_config(), drift.load_golden(golden) if golden else None
    answers: dict[str, Any] = (
        {node_name(): Answer(inventory.collect(config, devices=True))}
        if local
        else _collect(config, nodes, partition)
    )
    facts = {node: drift.in_words(answer.value["facts"]) for node, answer in answers.items() if answer.value}
    usual, reports = drift.majorities(facts), []
    for node, answer in answers.items():
        findings = [Finding("configcheck", Status.UNKNOWN, answer.problem)]
        if answer.value:
            findings = list(map(Finding.from_json, answer.value["findings"]))
            if expected and not no_diff:
                findings += drift.against_golden(facts[node], expected)
            elif not no_diff:
                findings += drift.differences(facts[node], usual[drift.group_of(facts[node])])
        reports.append(Report(node, tuple(findings)))
    if save_golden:
        write_bytes(save_golden, tomli_w.dumps(usual).encode())
    status = worst(report.status for report in reports)
    if as_json:
        extras = {
            n: {"facts": facts.get(n), "devices": (a.value or {}).get("devices")} for n, a in answers.items()
        }
        print_json(
            {
                "schema": SCHEMA,
                "status": status.value,
                "nodes": [r.to_json() | extras[r.node] for r in reports],
            }
        )
    else:
        _print_facts(facts, usual, everything=no_diff)
        if local:
            _print_devices(answers[node_name()].value)
        _print_findings(reports)
        print_line("configcheck:", status, f"({len(facts)} of {len(answers)} node(s) read)")
    finish(status)


def _collect(config: Config, hosts: str, partition: str) -> dict[str, Any]:
    """Root needs no allocation, so busy and drained nodes are read too."""
    from slurm_gpucheck.config.scan import ScanSettings
    from slurm_gpucheck.scan import allocation

    slurm, task = connect(config), {"op": "inventory"}
    if os.geteuid() or "SLURM_JOB_ID" in os.environ:
        choice = allocation.choose(slurm, hosts, partition, only_available=False)
        with allocation.allocated(slurm, choice, config.section(ScanSettings).wait_seconds) as job_id:
            return Steps(config, job_id).each(choice.nodes, task, _SECONDS)
    names = hostlist.expand(hosts)
    nodes = [node for node in slurm.nodes(names or None) if not partition or partition in node.partitions]
    nodes.sort(key=lambda node: hostlist.natural_order(node.name))
    if (missing := set(names) - {node.name for node in nodes}) or not nodes:
        raise GpucheckError(
            f"Slurm has no node {hostlist.fold(missing)}" + f" in {partition}" * bool(partition)
        )
    silent: dict[str, Any] = {
        node.name: Answer(problem="it is down, or does not answer") for node in nodes if not node.answers
    }
    return silent | Steps(config).each([node.name for node in nodes if node.answers], task, _SECONDS)


def _print_facts(
    facts: Mapping[str, Mapping[str, str]], usual: Mapping[str, Mapping[str, str]], everything: bool
) -> None:
    """Equal nodes together, the largest group first. Later groups of a kind show only what differs."""
    from slurm_gpucheck.review.drift import group_of

    groups, shown = defaultdict(list), set()
    for node, own in facts.items():
        groups[tuple(own.items())].append(node)
    for items, nodes in sorted(groups.items(), key=lambda group: -len(group[1])):
        kind = group_of(dict(items))
        brief = kind in shown and not everything
        shown.add(kind)
        rows = [
            (f"  {key}", value)
            for key, value in items
            if value
            and not (
                brief and usual[kind].get(key, value) == value and (key in usual[kind] or key == "profile")
            )
        ]
        print_table((f"{hostlist.fold(nodes)} ({len(nodes)})", "differs in" * brief), rows)
        click.echo()


def _print_devices(found: Mapping[str, Any]) -> None:
    if found["gpus"]:
        print_table(("NVML", "ADDRESS", "MODEL", "SERIAL", "VBIOS"), found["gpus"])
    if found["devices"]:
        print_table(
            ("CUDA", "MODEL", "CAPABILITY", "SMS", "MEMORY MiB"),
            ((n, *d.values()) for n, d in enumerate(found["devices"])),
        )
    click.echo()


def _print_findings(reports: list[Report]) -> None:
    groups = defaultdict(list)
    for report in reports:
        for finding in report.findings:
            groups[finding.status, finding.message].append(report.node)
    if groups:
        print_table(
            ("STATUS", "NODES", "FINDING"),
            ((s, hostlist.fold(nodes), text) for (s, text), nodes in groups.items()),
        )
