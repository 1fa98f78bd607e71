"""`storage`: fio from all nodes at once."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.storage import StorageSettings
from slurm_gpucheck.deep.checks.storage import workloads
from slurm_gpucheck.deep.checks.storage.workloads import MDTEST, ClientResult, Output, RunWorkloads
from slurm_gpucheck.deep.cluster import clients, workspace
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Measurement, Status
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.remote.task import Answer
from slurm_gpucheck.tools import fio, mdtest
from slurm_gpucheck.tools.common import json_in

_MOST_TESTS = 10


def _time_limit(config: Config, request: Request) -> float:
    return _MOST_TESTS * workloads.time_limit(request.settings(StorageSettings))


@deep_check(
    "storage",
    scope=Scope.ALL,
    needs=["fio"],
    may_use=[MDTEST],
    seconds=_time_limit,
    order=70,
    shows_faults=["slow"],
    judged_by=["storage.slow_percent"],
)
def storage(cluster: ClusterUnderTest) -> None:
    """fio from all nodes at once."""
    settings = clients.settings_of(cluster, StorageSettings)
    clients.require_path(settings)
    nodes = clients.taking_part(cluster, cluster.eligible())
    if not nodes:
        return
    with_mdtest = all(cluster.surveys[node].has(MDTEST) for node in nodes)

    def run_alone(node: str, figure: str) -> list[Measurement]:
        block = figure.rpartition("_")[2]
        only_that = clients.changed(
            settings, workloads=[block if block in settings.workloads else "metadata"]
        )
        result = _run(cluster, [node], only_that, with_mdtest)[node].value
        return figures_in(result.tests) if result else []

    cluster.progress(f"fio on {counted(len(nodes), 'node')} in {settings.path}")
    results, figures = {}, {}
    for node, answer in _run(cluster, nodes, settings, with_mdtest).items():
        if answer.value is None:
            cluster.report([node], Status.UNKNOWN, answer.problem)
            continue
        for name, output in answer.value.tests.items():
            file = f"storage-{node}-{name}.txt" if name == MDTEST else f"storage-{node}-{name}.json"
            cluster.keep_raw(file, "".join(output.texts))
        try:
            figures[node], results[node] = figures_in(answer.value.tests), answer.value
        except GpucheckError as error:
            cluster.report([node], Status.UNKNOWN, str(error))
    if results:
        cached = [node for node, own in results.items() if not settings.direct and _is_from_cache(own.tests)]
        clients.remark_on_path(cluster, settings.path, {n: own.path for n, own in results.items()}, cached)
        note = f" in {settings.path}{_engines_lacking(settings, next(iter(results.values())))}"
        clients.judge(cluster, figures, settings.slow_percent, run_alone, note)


def _run(
    cluster: ClusterUnderTest, nodes: Sequence[str], settings: StorageSettings, with_mdtest: bool
) -> dict[str, Answer[ClientResult]]:
    task = RunWorkloads(cluster.rendezvous(nodes), settings, with_mdtest, cluster.slowed_nodes())
    try:
        return cluster.run([dict.fromkeys(nodes, task)], _MOST_TESTS * workloads.time_limit(settings))
    finally:  # for a node that was killed, where this machine has the file system too
        shutil.rmtree(workspace.run_folder(settings.path, task.rendezvous.token), ignore_errors=True)


def _engines_lacking(settings: StorageSettings, result: ClientResult) -> str:
    if "metadata" not in settings.workloads or MDTEST in result.tests:
        return ""
    lacking = [name for name in workloads.FILE_ENGINES if name not in result.tests]
    return f"; this fio is too old to measure {' and '.join(lacking)}" if lacking else ""


def figures_in(tests: Mapping[str, Output]) -> list[Measurement]:
    """Raises GpucheckError for output that proves nothing."""
    return [figure for name, output in tests.items() for figure in _figures(name, _totals(name, output))]


def _totals(test: str, output: Output) -> Mapping[str, float]:
    """Over the test's processes."""
    totals: Counter[str] = Counter()
    for text in output.texts:
        findings, measured = mdtest.judge(text) if test == MDTEST else fio.judge(text)
        if not measured:
            raise GpucheckError(findings[0].message)
        totals.update({m.name: m.value for m in measured})
    return totals


def _figures(test: str, totals: Mapping[str, float]) -> Iterator[Measurement]:
    if test == MDTEST:
        yield from (Measurement(key, rate, "ops/s") for key, rate in totals.items() if key.startswith("file"))
    elif test in workloads.FILE_ENGINES:
        yield Measurement(test, totals["read_iops"], "ops/s")
    else:
        way, _, block = test.partition("_")
        key, unit = ("iops", "IOPS") if block == "4k" else ("bandwidth", "GB/s")
        yield Measurement(test, totals[f"{way}_{key}"], unit)
        for name, value in totals.items():
            if name.startswith(f"{way}_latency"):
                yield Measurement(name.replace(way, test), value, "us")


def _is_from_cache(tests: Mapping[str, Output]) -> bool:
    """The kernel counts the bytes that it really fetched for a process."""
    reads = [output for name, output in tests.items() if name.startswith("read_")]
    return any(2 * read.fetched < json_in(read.texts[0])["jobs"][0]["read"]["io_bytes"] for read in reads)
