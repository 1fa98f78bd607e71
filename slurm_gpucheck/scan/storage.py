"""`storage`: fio from all nodes at once."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from slurm_gpucheck.config.storage import StorageSettings
from slurm_gpucheck.deep.storage import workloads, workspace
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Measurement, Status
from slurm_gpucheck.scan import clients
from slurm_gpucheck.scan.session import Session
from slurm_gpucheck.tools import fio, mdtest
from slurm_gpucheck.tools.common import json_in

CHECK = "storage"
_TESTS = 10


def run(session: Session) -> None:
    settings = clients.settings_of(session, StorageSettings)
    if not clients.has_path(session, CHECK, settings.path):
        return
    nodes = [node for node in session.subjects if "fio" in session.surveys[node].tools]
    session.say(set(session.subjects) - set(nodes), CHECK, Status.UNKNOWN, "fio was not found: install it")
    if not nodes:
        return
    with_mdtest = all("mdtest" in session.surveys[node].tools for node in nodes)

    def launch(group: Sequence[str], **changes: Any) -> dict[str, Any]:
        party = session.party(group)
        slow = [node for node, fault in session.request.faults.items() if fault == "slow"]
        task = {
            "op": CHECK,
            "party": party,
            "table": session.resolved[CHECK] | changes,
            "mdtest": with_mdtest,
            "slow": slow,
        }
        try:
            return session.launcher.run([dict.fromkeys(group, task)], _TESTS * workloads.patience(settings))
        finally:  # for a node that was killed, where this machine has the file system too
            shutil.rmtree(workspace.run_folder(settings.path, party.token), ignore_errors=True)

    def alone(node: str, figure: str) -> list[Measurement]:
        block = figure.rpartition("_")[2]
        answer = launch([node], workloads=[block if block in settings.workloads else "metadata"])[node]
        return figures_in(answer.value["tests"]) if answer.value else []

    session.progress(f"storage: fio on {len(nodes)} node(s) in {settings.path}")
    values = {}
    for node, answer in launch(nodes).items():
        if answer.value:
            values[node] = answer.value
            for name, test in answer.value["tests"].items():
                session.raw[f"storage-{node}-{name}.{'txt' if name == 'mdtest' else 'json'}"] = "".join(
                    test["outputs"]
                )
        else:
            session.say([node], CHECK, Status.UNKNOWN, answer.problem)
    if values:
        cached = [
            node for node, value in values.items() if not settings.direct and _from_cache(value["tests"])
        ]
        clients.remark_on_path(session, CHECK, settings.path, values, cached)
        figures = {node: figures_in(value["tests"]) for node, value in values.items()}
        clients.judge(session, CHECK, figures, settings.slow_percent, alone, f" in {settings.path}")


def figures_in(tests: Mapping[str, Any]) -> list[Measurement]:
    figures = []
    for name, test in tests.items():
        totals: Counter[str] = Counter()
        for output in test["outputs"]:
            findings, measured = (mdtest if name == "mdtest" else fio).judge(output)
            if not measured:
                raise GpucheckError(findings[0].message)
            totals.update({m.name: m.value for m in measured})
        way, _, block = name.partition("_")
        if name == "mdtest":
            figures += [
                Measurement(key, rate, "ops/s") for key, rate in totals.items() if key.startswith("file")
            ]
        elif way == "file":
            figures.append(Measurement(name, totals["read_iops"], "ops/s"))
        else:
            key, unit = ("iops", "IOPS") if block == "4k" else ("bandwidth", "GB/s")
            figures.append(Measurement(name, totals[f"{way}_{key}"], unit))
            delays = (key for key in totals if key.startswith(f"{way}_latency"))
            figures += [Measurement(key.replace(way, name), totals[key], "us") for key in delays]
    return figures


def _from_cache(tests: Mapping[str, Any]) -> bool:
    """The kernel counts the bytes that it really fetched for a process."""
    reads = [test for name, test in tests.items() if name.startswith("read_")]
    return any(2 * t["fetched"] < json_in(t["outputs"][0])["jobs"][0]["read"]["io_bytes"] for t in reads)
