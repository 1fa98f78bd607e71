"""`gpucheck check`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, print_findings, print_json, print_line, print_table
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.system import hostlist

if TYPE_CHECKING:
    from slurm_gpucheck.api.check import CheckResult, FolderResult


@click.command()
@click.option(
    "--phase",
    type=click.Choice(["prolog", "epilog", "periodic"], case_sensitive=False),
    default="periodic",
    help="Check as that hook would. The first two read the job from Slurm's variables.",
)
@click.option("--save", type=Path, help="Save what was read to this file, or as NODE.json in this folder.")
@click.option("--replay", type=Path, help="Judge a saved snapshot, or a folder of them, by today's config.")
@click.option("--clear", is_flag=True, help="First forget this node's latched faults, as after a repair.")
@json_option
def check(phase: str, save: Path | None, replay: Path | None, clear: bool, as_json: bool) -> None:
    """Run the hooks' fast checks on this node. Slurm is never called."""
    if replay and (save or clear):
        raise click.UsageError("--replay reads no node, so it goes with neither --save nor --clear")
    if replay and replay.is_dir():
        folder = api.replay_folder(replay)
        if as_json:
            print_json(folder.to_json())
        else:
            _print_folder(folder)
        finish(folder.status)

    result = api.replay(replay) if replay else api.check(phase=phase, save=save, clear=clear)
    if as_json:
        print_json(result.to_json())
    else:
        print_line(_summary(result))
        print_findings(result.report)
    finish(result.status)


def _summary(result: "CheckResult") -> str:
    node = result.snapshot
    profile = f"profile {result.profile}" if result.profile else "no profile"
    return f"{len(node.gpus)} GPUs, {len(node.network.ports)} RDMA ports; {profile}"


def _print_folder(folder: "FolderResult") -> None:
    """Nodes with the same verdict and reason share a row."""
    groups: dict[tuple[Status, str], list[str]] = defaultdict(list)
    for report in folder.reports:
        groups[report.status, report.reason].append(report.node)
    rows = [(status, len(nodes), hostlist.fold(nodes), reason) for (status, reason), nodes in groups.items()]
    print_table(("STATUS", "COUNT", "NODES", "REASON"), rows)
