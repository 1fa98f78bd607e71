"""`ingest`: images from the file system into the GPUs of all nodes at once."""

from collections.abc import Sequence

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.config.storage import IngestSettings, StorageSettings
from slurm_gpucheck.deep.checks.ingest.tasks import Ingested, Loaded, RunIngest
from slurm_gpucheck.deep.cluster import clients, torch_jobs
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.model.results import Measurement, Status
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.remote.task import Answer

_SECONDS_AN_IMAGE = 0.1  # to write one


def _work_seconds(settings: IngestSettings) -> float:
    data_sets = len(settings.sizes) * len(settings.formats)
    return data_sets * (settings.seconds + settings.images * _SECONDS_AN_IMAGE)


def _time_limit(config: Config, request: Request) -> float:
    """A run of all the nodes, and as long again for retests."""
    timeout = request.settings(ScanSettings).timeout_seconds
    return 2 * (timeout + _work_seconds(request.settings(IngestSettings)))


@deep_check(
    "ingest",
    scope=Scope.ALL,
    needs=["torch"],
    seconds=_time_limit,
    order=80,
    shows_faults=["slow"],
    judged_by=["storage.slow_percent"],
)
def ingest(cluster: ClusterUnderTest) -> None:
    """JPEGs from the file system into the GPUs."""
    storage = clients.settings_of(cluster, StorageSettings)
    settings = clients.settings_of(cluster, IngestSettings)
    clients.require_path(storage)

    def run_alone(node: str, figure: str) -> list[Measurement]:
        form, size = figure.split("_")[:2]
        only_that = clients.changed(settings, formats=[form], sizes=[size])
        result = _run(cluster, [node], storage.path, only_that)[node].value
        return _figures(result.job.ranks) if result and not result.job.failure else []

    for group in torch_jobs.groups(cluster):
        nodes, results = clients.taking_part(cluster, group), {}
        cluster.progress(f"images from {storage.path} on {counted(len(nodes), 'node')}")
        for node, answer in _run(cluster, nodes, storage.path, settings).items():
            if answer.value is None:
                cluster.report([node], Status.UNKNOWN, answer.problem)
            elif answer.value.job.failure:
                cluster.report([node], Status.UNKNOWN, f"the job broke: {answer.value.job.failure}")
            else:
                results[node] = answer.value
        if results:
            clients.remark_on_path(cluster, storage.path, {node: own.path for node, own in results.items()})
            note = f" with {next(iter(results.values())).job.ranks[0].loader}"
            if not cluster.surveys[nodes[0]].gpus:
                note += " (on CPUs: no GPU was tested)"
            figures = {node: _figures(own.job.ranks) for node, own in results.items()}
            clients.judge(cluster, figures, storage.slow_percent, run_alone, note)


def _run(
    cluster: ClusterUnderTest, nodes: Sequence[str], path: str, settings: IngestSettings
) -> dict[str, Answer[Ingested]]:
    seconds = _work_seconds(settings)
    return torch_jobs.start(cluster, [nodes], lambda job: RunIngest(job, path, settings), seconds)


def _figures(ranks: Sequence[Loaded]) -> list[Measurement]:
    figures = []
    for name in ranks[0].sets:
        rates = [rank.sets[name] for rank in ranks]
        figures.append(Measurement(name, sum(rate.images for rate in rates), "images/s"))
        figures.append(Measurement(f"{name}_bytes", sum(rate.bytes for rate in rates) / 1e9, "GB/s"))
    return figures
