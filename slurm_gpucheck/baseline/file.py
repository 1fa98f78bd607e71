"""Reading and writing baseline files."""

import itertools
from collections.abc import Iterator
from typing import Any

import yaml

from slurm_gpucheck.baseline import bobber, document
from slurm_gpucheck.baseline.document import Entry
from slurm_gpucheck.baseline.model import DEFAULT_TOLERANCE, Baseline, Figure, Place
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system.files import MIB, read_text, write_atomically

SCHEMA = 1
MAX_FIGURES = 20_000


def load(path: str) -> Baseline:
    """Ours or Bobber's. Raises GpucheckError, with the line and key at fault."""
    try:
        return _read(document.parse(read_text(path, MIB), path))
    except RecursionError:
        raise GpucheckError(f"{path}: nested too deeply to be a baseline") from None


def _read(root: Entry) -> Baseline:
    top = root.table()
    if "schema" in top:
        version = top["schema"].number()
        if version != SCHEMA:
            top["schema"].refuse(f"is {version:g}, and this gpucheck reads {SCHEMA}: upgrade gpucheck")
        top = root.table(("schema", "tolerance_percent", "profiles"))
        tolerance = top["tolerance_percent"].number(99) if "tolerance_percent" in top else DEFAULT_TOLERANCE
        return Baseline(_collected(root, _figures(top.get("profiles"))), tolerance)
    if "systems" in top:
        return Baseline(_collected(root, bobber.figures(top["systems"])), tolerance=0, bobber=True)
    root.refuse("has neither `schema` (a baseline of gpucheck's) nor `systems` (one of Bobber's)")


def _figures(profiles: Entry | None) -> Iterator[tuple[Place, Figure]]:
    if profiles is None:
        return
    for profile, counts in profiles.table().items():
        for count in counts.table().values():
            for name, figure in count.table().items():
                fields = figure.table(("value", "unit"))
                if len(fields) < 2:
                    figure.refuse("needs both `value` and `unit`")
                place = Place(profile, count.node_count(), name)
                yield place, Figure(fields["value"].number(), fields["unit"].text())


def _collected(root: Entry, figures: Iterator[tuple[Place, Figure]]) -> dict[Place, Figure]:
    """A zero expects nothing: Bobber writes it for each test that did not run."""
    listed = list(itertools.islice(figures, MAX_FIGURES + 1))
    if len(listed) > MAX_FIGURES:
        root.refuse(f"holds more than the limit of {MAX_FIGURES:,} figures")
    expected = {place: figure for place, figure in listed if figure.value > 0}
    if not expected:
        root.refuse("holds no figure above 0")
    return expected


def to_json(baseline: Baseline) -> dict[str, Any]:
    profiles: dict[str, dict[int, dict[str, Any]]] = {}
    for place, (value, unit) in sorted(baseline.figures.items()):
        figures = profiles.setdefault(place.profile, {}).setdefault(place.nodes, {})
        figures[place.name] = {"value": float(f"{value:.6g}"), "unit": unit}
    return {"schema": SCHEMA, "tolerance_percent": baseline.tolerance, "profiles": profiles}


def save(baseline: Baseline, path: str) -> None:
    text = yaml.safe_dump(to_json(baseline), default_flow_style=None, sort_keys=False, allow_unicode=True)
    try:
        write_atomically(path, text)
    except OSError as error:
        raise GpucheckError(f"{path}: {error.strerror}") from None
