"""One node's part in `ingest`: its folder, and a loader for each GPU."""

import importlib.util
from dataclasses import dataclass
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.storage import IngestSettings
from slurm_gpucheck.deep.checks.ingest import images
from slurm_gpucheck.deep.cluster import ranks
from slurm_gpucheck.deep.cluster.rank import Rank, RankWork
from slurm_gpucheck.deep.cluster.ranks import NodeRanks, TorchJob
from slurm_gpucheck.deep.cluster.workspace import PathFacts, workspace
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote.task import PartnerError, Task
from slurm_gpucheck.system.locations import node_name


class Rate(NamedTuple):
    images: float  # a second
    bytes: float


class Loaded(NamedTuple):
    """One rank's result."""

    sets: dict[str, Rate]  # by data set, such as jpeg_800x600
    loader: str


class Ingested(NamedTuple):
    job: NodeRanks[Loaded]
    path: PathFacts


@dataclass(frozen=True)
class LoadImages(RankWork[Loaded]):
    settings: IngestSettings
    folder: str
    dali: bool

    def run(self, rank: Rank) -> Loaded:
        from slurm_gpucheck.deep.checks.ingest import on_rank

        return on_rank.run(rank, self)


@dataclass(frozen=True)
class RunIngest(Task[Ingested]):
    job: TorchJob
    path: str
    settings: IngestSettings

    def run(self, config: Config) -> Ingested:
        job, settings = self.job, self.settings
        largest = max(images.most_bytes(size, settings.images) for size in settings.sizes)
        size = largest * max(1, len(job.gpus[node_name()]))
        has_dali = bool(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"))
        with (
            job.rendezvous.connect(job.seconds + 30) as channel,
            workspace(self.path, job.rendezvous, channel, size) as space,
        ):
            problem = space.problem
            if not problem and settings.loader == "dali" and not has_dali:
                problem = "[ingest] loader is dali, but DALI is not installed"
            if any(channel.exchange(problem)):
                raise GpucheckError(problem) if problem else PartnerError("a partner could not start")
            all_have_dali = all(channel.exchange(has_dali))  # like must be compared with like
            work = LoadImages(settings, str(space.folder), all_have_dali and settings.loader != "torch")
            return Ingested(ranks.run(job, work), space.facts)
