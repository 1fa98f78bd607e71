"""Saving a baseline from a scan's results, and comparing results with one."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import load_config
from slurm_gpucheck.baseline import file as baseline_file
from slurm_gpucheck.baseline import site
from slurm_gpucheck.baseline.compare import Verdict, compare
from slurm_gpucheck.baseline.model import Baseline, figures_of, of_good_nodes
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.baseline import BaselineSettings
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.scan import folder


class SavedBaseline(NamedTuple):
    baseline: Baseline  # all that the file now holds
    figures_saved: int
    nodes_left_out: tuple[str, ...]  # they did not pass

    def to_json(self) -> dict[str, Any]:
        return baseline_file.to_json(self.baseline)


def baseline_save(
    results: str | os.PathLike[str], file: str | os.PathLike[str], *, tolerance: float | None = None
) -> SavedBaseline:
    """Writes the figures in a scan's results folder to a baseline file.

    The file's figures for other profiles and node counts stay. `tolerance` is in percent.
    """
    _check_tolerance(tolerance)
    doubted = folder.doubted(folder.load_results(Path(results)))
    figures = figures_of(of_good_nodes(folder.load_samples(Path(results)), doubted))
    if not figures:
        raise GpucheckError(f"{results} holds no figure of a node that passed")
    old = baseline_file.load(os.fspath(file)) if os.path.exists(file) else Baseline({})
    if old.bobber:
        raise GpucheckError(f"{file} is one of Bobber's, and stays as it is: name another file")
    new = Baseline({**old.figures, **figures}, old.tolerance if tolerance is None else tolerance)
    baseline_file.save(new, os.fspath(file))
    return SavedBaseline(new, len(figures), tuple(sorted(doubted)))


def baseline_compare(
    results: str | os.PathLike[str],
    file: str | os.PathLike[str] | None = None,
    *,
    tolerance: float | None = None,
    config: Config | None = None,
) -> Verdict:
    """Compares a scan's results folder with a baseline file, ours or Bobber's; by default the site's.

    `tolerance`, in percent, overrides the baseline's own.
    """
    _check_tolerance(tolerance)
    if not file:
        settings = (config or load_config()).section(BaselineSettings)
        file = settings.file
        if tolerance is None:
            tolerance = site.tolerance_of(settings)
    if not file:
        raise GpucheckError("name a baseline, or set [baseline] file")
    return compare(baseline_file.load(os.fspath(file)), folder.load_samples(Path(results)), tolerance)


def _check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance <= 99:
        raise GpucheckError(f"the tolerance must be from 0 to 99 percent, not {tolerance:g}")
