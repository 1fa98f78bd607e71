"""What a deep check of one node is given."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.deep.context import Progress
from slurm_gpucheck.deep.gpu.library import Library
from slurm_gpucheck.deep.gpu.pool import Workers
from slurm_gpucheck.deep.gpu.speed import SpeedJudge
from slurm_gpucheck.model.snapshot import Gpu, Snapshot
from slurm_gpucheck.vendors import programs


@dataclass(frozen=True)
class NodeUnderTest:
    config: Config
    profile: Profile
    snapshot: Snapshot  # read before the first check
    gpus: tuple[Gpu, ...]  # those that the check may load: free, and not another job's
    whole_node: bool  # it is the node that is tested, and not the part that a job holds
    checks: Collection[str]  # all that run on the node in this run
    full: bool  # the level is `full`, a soak
    load_seconds: float  # of GPU load, which the checks share
    planted: Mapping[int, str]  # the faults of `--inject`, by GPU number
    progress: Progress
    library: Library  # through which the workers load the GPUs

    @property
    def settings(self) -> DeepSettings:
        return self.config.section(DeepSettings)

    @property
    def speeds(self) -> SpeedJudge:
        return SpeedJudge(self.profile.floors, self.settings.peer_percent)

    @cached_property
    def workers(self) -> Workers:
        """A process for each GPU. CUDA is slow to start, so the checks share them."""
        return self.start_workers([[gpu] for gpu in self.gpus])

    def start_workers(self, groups: Sequence[Sequence[Gpu]]) -> Workers:
        """A process for each group of GPUs. The caller closes them."""
        return Workers(groups, self.library, self.planted, self.settings.silence_seconds)

    def cuda_environment(self) -> dict[str, str]:
        """Shows a program only the GPUs that it may load."""
        return programs.environment_for([gpu.uuid or "" for gpu in self.gpus])
