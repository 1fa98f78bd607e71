"""A run's results folder: parameters.json, results.json, baseline.yaml, plots, and raw/."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from slurm_gpucheck import __version__
from slurm_gpucheck.baseline import file as baseline_file
from slurm_gpucheck.baseline.model import Baseline, Sample, figures_of, of_good_nodes
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Measurement
from slurm_gpucheck.scan import scaling
from slurm_gpucheck.scan.engine import Outcome
from slurm_gpucheck.scan.request import Request, check_names, overridden
from slurm_gpucheck.system import hostlist
from slurm_gpucheck.system.files import MIB, read_text, write_atomically

DEFAULT_PARENT = "gpucheck-results"
PARAMETERS, RESULTS = "parameters.json", "results.json"
_MAX_SIZE = 512 * MIB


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
    with _writing(folder := wanted or Path(DEFAULT_PARENT)):
        folder.mkdir(parents=True, exist_ok=True)
        if wanted is None or (folder / RESULTS).exists():
            mode = folder.stat().st_mode
            folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=folder))
            folder.chmod(mode)
        tempfile.TemporaryFile(dir=folder).close()
    return folder.absolute()


def document(outcome: Outcome, folder: Path | None) -> dict[str, Any]:
    """What `scan --json` prints, and results.json holds."""
    return {
        "schema": SCHEMA,
        "status": outcome.status.value,
        "nodes": [report.to_json() for report in outcome.reports],
        "findings": [finding.to_json() for finding in outcome.shared],
        "totals": [s.measurement._asdict() | {"nodes": s.nodes} for s in outcome.samples if s.node is None],
        "scaling": [point._asdict() for point in scaling.points(outcome.scaling)],
        "pairs": outcome.pairs,
        "heat_map": outcome.heat_map,
        "results": folder and str(folder),
    }


def doubted(results: dict[str, Any]) -> set[str]:
    statuses = (
        (node["node"], finding["status"]) for node in results["nodes"] for finding in node["findings"]
    )
    return {node for node, status in statuses if status in ("fail", "unknown")}


def save(folder: Path, request: Request, nodes: Sequence[str], partition: str, outcome: Outcome) -> None:
    from slurm_gpucheck.scan import plots

    results = document(outcome, folder)
    samples = [[*sample.measurement, *sample[1:]] for sample in outcome.samples]
    parameters = request._replace(tables=outcome.tables)._asdict()
    parameters |= {"nodes": hostlist.fold(nodes), "partition": partition, "version": __version__}
    with _writing(folder):
        write_atomically(folder / PARAMETERS, json.dumps({"schema": SCHEMA, **parameters}, indent=1))
        write_atomically(folder / RESULTS, json.dumps(results | {"samples": samples}))
        for name, content in outcome.raw.items():
            (path := folder / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content), errors="replace")
        for name, picture in plots.drawn(results).items():
            (folder / f"{name}.png").write_bytes(picture)
    if not request.faults and (figures := figures_of(of_good_nodes(outcome.samples, doubted(results)))):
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


def load_parameters(path: Path) -> tuple[Request, str, str]:
    """The request, the host list and the partition."""
    with _reading(path, PARAMETERS) as data:
        if (
            data["level"] not in ("quick", "full")
            or min([int(data["iterations"]), *map(int, data["counts"])]) < 1
        ):
            raise ValueError("its level, iterations or counts cannot be")
        request = Request(
            check_names(data["checks"]),
            data["level"],
            data["duration"] and float(data["duration"]),
            int(data["iterations"]),
            tuple(sorted(map(int, data["counts"]))),
            overridden(data["tables"], {}),
            dict(data["faults"]),
            tuple(data["insist"]),
        )
        return request, str(data["nodes"]), str(data["partition"])


def load_results(path: Path) -> dict[str, Any]:
    with _reading(path, RESULTS) as data:
        return {key: data[key] for key in ("status", "nodes", "findings", "pairs", "heat_map", "scaling")}


def load_samples(path: Path) -> list[Sample]:
    with _reading(path, RESULTS) as data:
        return [
            Sample(Measurement(str(r[0]), float(r[1]), str(r[2]), *r[3:5]), *r[5:]) for r in data["samples"]
        ]
