"""The fast checks, on this node or on saved snapshots."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Report, Status, worst
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node import fast_checks, latches
from slurm_gpucheck.system.files import MIB, read_text, write_atomically

PHASES = ("prolog", "epilog", "periodic")
MAX_SNAPSHOT_BYTES = 16 * MIB


class CheckResult(NamedTuple):
    report: Report
    snapshot: Snapshot  # what was read from the node
    profile: str | None  # the name of the profile that it was judged by

    @property
    def status(self) -> Status:
        return self.report.status

    def to_json(self) -> dict[str, Any]:
        return self.report.to_json() | {"profile": self.profile}


class FolderResult(NamedTuple):
    reports: tuple[Report, ...]

    @property
    def status(self) -> Status:
        return worst(report.status for report in self.reports)

    def to_json(self) -> dict[str, Any]:
        nodes = [report.to_json() for report in self.reports]
        return {"schema": SCHEMA, "status": self.status.value, "nodes": nodes}


def check(
    *,
    phase: str = "periodic",
    save: str | os.PathLike[str] | None = None,
    clear: bool = False,
    config: Config | None = None,
) -> CheckResult:
    """Runs the hooks' fast checks on this node. Slurm is never called.

    `save` is a file for the snapshot, or a folder in which it is written as NODE.json.
    `clear` first forgets the node's latched faults, as after a repair.
    """
    if phase not in PHASES:
        raise GpucheckError(f"phase must be one of {', '.join(PHASES)}, not {phase!r}")
    config = config or load_config()
    if clear:
        latches.clear()
    result = _result(fast_checks.run_checks(config, phase))
    if save:
        _save(config, result.snapshot, Path(save))
    return result


def replay(file: str | os.PathLike[str], *, config: Config | None = None) -> CheckResult:
    """Judges a saved snapshot by today's config."""
    from slurm_gpucheck.probes import saved

    config = config or load_config()
    text = read_text(Path(file), MAX_SNAPSHOT_BYTES)
    try:
        snapshot = saved.from_json(json.loads(text))
    except (ValueError, RecursionError, GpucheckError) as error:
        raise GpucheckError(f"{file}: {error}") from None
    return _result(fast_checks.replay(config, snapshot))


def replay_folder(folder: str | os.PathLike[str], *, config: Config | None = None) -> FolderResult:
    """Judges every *.json snapshot in a folder by today's config."""
    config = config or load_config()
    files = sorted(Path(folder).glob("*.json"))
    if not files:
        raise GpucheckError(f"{folder} holds no *.json snapshot")
    return FolderResult(tuple(replay(file, config=config).report for file in files))


def _result(outcome: fast_checks.Outcome) -> CheckResult:
    return CheckResult(outcome.report, outcome.snapshot, outcome.profile.name or None)


def _save(config: Config, snapshot: Snapshot, path: Path) -> None:
    """Saves every port and bridge, since the config that replays the snapshot may expect others."""
    from slurm_gpucheck.probes import saved

    if not snapshot.driver.hung_call:
        inventory = fast_checks.read_node(config)
        snapshot = snapshot._replace(network=inventory.network, pci=inventory.pci)
    file = path / f"{snapshot.node}.json" if path.is_dir() else path
    try:
        write_atomically(file, json.dumps(saved.to_json(snapshot)))
    except OSError as error:
        raise GpucheckError(f"{file}: {error.strerror}") from None
