"""Judging deep checks against the site's baseline."""

from collections.abc import Iterable

from slurm_gpucheck.baseline.compare import Comparison, compare
from slurm_gpucheck.baseline.file import load
from slurm_gpucheck.baseline.model import ANY_PROFILE, Place, Sample
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.baseline import BaselineSettings
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.model.text import counted

CHECK = "baseline"
_FILE_SYSTEM_CHECKS = ("storage", "ingest")


def judge(
    config: Config,
    measurements: Iterable[Measurement],
    profile: str = "",
    nodes: int = 1,
    *,
    whole_run: bool = False,
) -> list[Finding]:
    """Findings for one node's measurements, taken while `nodes` nodes worked together. Never raises.

    With `whole_run` the measurements are of all the nodes together, and a miss asks for no node's repair.
    """
    settings = config.section(BaselineSettings)
    if not settings.file:
        return []
    samples = [Sample(measurement, profile, nodes) for measurement in measurements]
    try:
        verdict = compare(load(settings.file), samples, tolerance_of(settings))
    except GpucheckError as error:
        return [Finding(CHECK, Status.UNKNOWN, f"cannot use the site's baseline: {error}")]
    if verdict.misses:
        return [_finding(miss, whole_run) for miss in verdict.misses]
    if not verdict.comparisons:
        scope = f"{counted(nodes, 'node')} of profile {profile or 'any'}"
        return [Finding(CHECK, Status.SKIP, f"{settings.file} has none of these figures for {scope}")]
    return verdict.findings(settings.file)


def tolerance_of(settings: BaselineSettings) -> float | None:
    return settings.tolerance_percent if settings.tolerance_percent >= 0 else None


def _finding(miss: Comparison, whole_run: bool) -> Finding:
    check, device = miss.sample.measurement.check or CHECK, miss.sample.measurement.device
    if whole_run:
        return Finding(check, Status.FAIL, str(miss), device=device)
    if check in _FILE_SYSTEM_CHECKS:
        # Only a comparison with peers can tell a slow client from a slow file system.
        return Finding(check, Status.WARN, f"{miss}; the file system may be slow", device=device)
    return Finding(check, Status.FAIL, str(miss), Action.INSPECT, device)


def least(config: Config, name: str, unit: str, profile: str, nodes: int) -> float:
    """The lowest value of a figure that the site's baseline allows, or 0 if it has no such figure."""
    settings = config.section(BaselineSettings)
    if not settings.file:
        return 0.0
    baseline, tolerance = load(settings.file), tolerance_of(settings)
    place = baseline.place_for(Place(profile or ANY_PROFILE, nodes, name))
    if place is None or baseline.figures[place].unit != unit:
        return 0.0
    if tolerance is None:
        tolerance = baseline.tolerance
    return baseline.figures[place].value * (1 - tolerance / 100)
