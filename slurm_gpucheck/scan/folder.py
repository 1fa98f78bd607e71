"""A run's results folder: parameters.json, results.json, baseline.yaml, plots, and raw/."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from slurm_gpucheck import __version__
from slurm_gpucheck.baseline import file as baseline_file
from slurm_gpucheck.baseline.model import Baseline, Sample, figures_of, of_good_nodes
from slurm_gpucheck.deep.cluster_under_test import JudgedTrial
from slurm_gpucheck.deep.request import LEVELS, Request, overridden
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Measurement
from slurm_gpucheck.remote import codec
from slurm_gpucheck.scan import scaling
from slurm_gpucheck.scan.outcome import Outcome
from slurm_gpucheck.system import hostlist
from slurm_gpucheck.system.files import MIB, read_text, write_atomically

DEFAULT_PARENT = "gpucheck-results"
PARAMETERS, RESULTS = "parameters.json", "results.json"
_MAX_SIZE = 512 * MIB


class Parameters(NamedTuple):
    request: Request
    nodes: str  # a host list
    partition: str


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GpucheckError(
            f"cannot save results in {folder}: {error.strerror}; choose another --results"
        ) from None


def create(wanted: Path | None) -> Path:
    """Before the run, so that no test is wasted. An earlier run's results are never overwritten."""
    folder = wanted or Path(DEFAULT_PARENT)
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if wanted is None or (folder / RESULTS).exists():
            mode = folder.stat().st_mode
            folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=folder))
            folder.chmod(mode)
        tempfile.TemporaryFile(dir=folder).close()  # proves that it can be written
    return folder.absolute()


def document(outcome: Outcome, folder: Path) -> dict[str, Any]:
    """What `scan --json` prints, and results.json holds."""
    totals = [sample for sample in outcome.samples if sample.node is None]
    return {
        "schema": SCHEMA,
        "status": outcome.status.value,
        "nodes": [report.to_json() for report in outcome.reports],
        "findings": [finding.to_json() for finding in outcome.shared],
        "totals": [total.measurement._asdict() | {"nodes": total.nodes} for total in totals],
        "scaling": [point._asdict() for point in scaling.points(outcome.scaling)],
        "pairs": [_pair_json(pair) for pair in outcome.pairs],
        "heat_map": codec.encode(outcome.heat_map),
        "upgrades": codec.encode(outcome.upgrades),
        "results": str(folder),
    }


def _pair_json(pair: JudgedTrial) -> dict[str, Any]:
    fields: dict[str, Any] = codec.encode(pair)
    trial = fields.pop("trial")
    return {**fields, **trial}


def doubted(results: dict[str, Any]) -> set[str]:
    """The nodes whose figures must not go into a baseline."""
    return {
        node["node"]
        for node in results["nodes"]
        if any(finding["status"] in ("fail", "unknown") for finding in node["findings"])
    }


def save(folder: Path, request: Request, nodes: Sequence[str], partition: str, outcome: Outcome) -> None:
    from slurm_gpucheck.scan import plots  # Matplotlib is slow to import

    results = document(outcome, folder)
    # The format has a measurement without its floor.
    samples = [[*each.measurement[:5], each.profile, each.nodes, each.node] for each in outcome.samples]
    parameters = request._replace(tables=outcome.tables).to_json()
    parameters |= {"nodes": hostlist.fold(nodes), "partition": partition, "version": __version__}
    with _writing(folder):
        write_atomically(folder / PARAMETERS, json.dumps({"schema": SCHEMA, **parameters}, indent=1))
        write_atomically(folder / RESULTS, json.dumps(results | {"samples": samples}))
        for name, content in outcome.raw.items():
            path = folder / "raw" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content), errors="replace")
        for name, picture in plots.drawn(results).items():
            (folder / f"{name}.png").write_bytes(picture)
    figures = figures_of(of_good_nodes(outcome.samples, doubted(results)))
    if figures and not request.faults:
        baseline_file.save(Baseline(figures), str(folder / "baseline.yaml"))


@contextmanager
def _reading(path: Path, name: str) -> Iterator[dict[str, Any]]:
    """`path` is the folder, or that file in it."""
    file = path / name if os.path.isdir(path) else path
    try:
        data = json.loads(read_text(file, _MAX_SIZE))
        if data["schema"] != SCHEMA:
            raise GpucheckError(f"{file} has format {data['schema']!r:.20}, and this release reads {SCHEMA}")
        yield data
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise GpucheckError(f"{file} is not a scan's {name}: {type(error).__name__}: {error}") from None


def load_parameters(path: Path) -> Parameters:
    with _reading(path, PARAMETERS) as data:
        request = Request(
            checks=codec.decode(tuple[str, ...], data["checks"]),
            level=data["level"],
            duration=float(data["duration"]) if data["duration"] else None,
            iterations=int(data["iterations"]),
            counts=tuple(sorted(map(int, data["counts"]))),
            tables=overridden(data["tables"], {}),
            faults=dict(data["faults"]),
            named=tuple(data["insist"]),
        )
        if request.level not in LEVELS or min([request.iterations, *request.counts]) < 1:
            raise ValueError("its level, iterations or node counts are out of range")
        return Parameters(request, str(data["nodes"]), str(data["partition"]))


def load_results(path: Path) -> dict[str, Any]:
    with _reading(path, RESULTS) as data:
        return {key: data[key] for key in ("status", "nodes", "findings", "pairs", "heat_map", "scaling")}


def load_samples(path: Path) -> list[Sample]:
    with _reading(path, RESULTS) as data:
        return [
            Sample(Measurement(str(name), float(value), str(unit), device, check), profile, nodes, node)
            for name, value, unit, device, check, profile, nodes, node in data["samples"]
        ]
