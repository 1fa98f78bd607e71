"""`gpucheck check`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from slurm_gpucheck.cli.output import finish, json_option, print_findings, print_json, print_line, print_table
from slurm_gpucheck.cli.settings import load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Report, Status, worst
from slurm_gpucheck.system import hostlist
from slurm_gpucheck.system.files import MIB, read_text, write_atomically

if TYPE_CHECKING:
    from slurm_gpucheck.node.fast_checks import Outcome

MAX_SNAPSHOT = 16 * MIB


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
    from slurm_gpucheck.node import fast_checks, state

    config = load_config()
    if replay and (save or clear):
        raise click.UsageError("--replay reads no node, so it goes with neither --save nor --clear")
    if replay and replay.is_dir():
        _print_fleet([_replayed(config, file).report for file in sorted(replay.glob("*.json"))], as_json)
    if clear:
        state.clear_latches()
    outcome = _replayed(config, replay) if replay else fast_checks.run_checks(config, phase)
    if save:
        _save(config, outcome, save)
    if as_json:
        print_json(outcome.report.to_json() | {"profile": outcome.profile.name or None})
    else:
        print_line(_summary(outcome))
        print_findings(outcome.report)
    finish(outcome.report.status)


def _summary(outcome: "Outcome") -> str:
    node, name = outcome.snapshot, outcome.profile.name
    profile = f"profile {name}" if name else "no profile, so only self-evident faults fail"
    return f"{len(node.gpus)} GPUs, {len(node.network.ports)} RDMA ports; {profile}"


def _save(config: Config, outcome: "Outcome", path: Path) -> None:
    """With every port and bridge, since the config that it is replayed by may expect others."""
    from slurm_gpucheck.node import fast_checks
    from slurm_gpucheck.probes import saved

    node = outcome.snapshot
    if not node.driver.hung_call:
        inventory = fast_checks.read_node(config)
        node = node._replace(network=inventory.network, pci=inventory.pci)
    file = path / f"{node.node}.json" if path.is_dir() else path
    try:
        write_atomically(file, json.dumps(saved.to_json(node)))
    except OSError as error:
        raise GpucheckError(f"{file}: {error.strerror}") from None


def _replayed(config: Config, file: Path) -> "Outcome":
    from slurm_gpucheck.node import fast_checks
    from slurm_gpucheck.probes import saved

    text = read_text(file, MAX_SNAPSHOT)
    try:
        snapshot = saved.from_json(json.loads(text))
    except (ValueError, RecursionError, GpucheckError) as error:
        raise GpucheckError(f"{file}: {error}") from None
    return fast_checks.replay(config, snapshot)


def _print_fleet(reports: list[Report], as_json: bool) -> None:
    if not reports:
        raise GpucheckError("that folder holds no *.json snapshot")
    status = worst(report.status for report in reports)
    if as_json:
        print_json({"schema": SCHEMA, "status": status.value, "nodes": [r.to_json() for r in reports]})
    else:
        groups: dict[tuple[Status, str], list[str]] = {}
        for report in reports:
            groups.setdefault((report.status, report.reason), []).append(report.node)
        rows = ((verdict, len(n), hostlist.fold(n), reason) for (verdict, reason), n in groups.items())
        print_table(("STATUS", "COUNT", "NODES", "REASON"), rows)
    finish(status)
