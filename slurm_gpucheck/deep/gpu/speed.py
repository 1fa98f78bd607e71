"""Judging a GPU's speed against its floor and against the node's other GPUs."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from statistics import median
from typing import NamedTuple

from slurm_gpucheck.checks.registry import fail, warn
from slurm_gpucheck.config.profiles import Floors
from slurm_gpucheck.config.toml import shipped_table
from slurm_gpucheck.deep.gpu.gpu_part import GpuPart
from slurm_gpucheck.deep.gpu.sampler import Readings
from slurm_gpucheck.deep.result import Verdicts
from slurm_gpucheck.model.results import Action, Measurement
from slurm_gpucheck.model.snapshot import Gpu

# A vGPU is a share of a card. Its name ends in its memory and its series, as in `GRID A100-4C`.
_VIRTUAL = re.compile(r"^GRID |-\d+[ABCQ](ME)?$")


class SpeedJudge(NamedTuple):
    floors: Floors
    peer_percent: float

    def floor(self, gpu: Gpu, key: str) -> float:
        """The profile's, else the model's. A site's lower power limit lowers the model's for matmuls."""
        if own := getattr(self.floors, key, 0):
            return float(own)
        floor = _model_floors(gpu.name or "").get(key, 0.0)
        if key == "tensor_tflops" and gpu.power_limit and gpu.power_default:
            floor *= min(1.0, gpu.power_limit / gpu.power_default)
        return floor

    def judge(
        self,
        name: str,
        unit: str,
        figures: Sequence[tuple[Gpu, float]],
        floor_key: str = "",
        peers_may_differ: str = "",
    ) -> Verdicts:
        """`peers_may_differ` is why a healthy GPU may be as slow as half its peers, which then only warns."""
        # A part's speed depends on its share of the card and on its neighbours' jobs, so nothing judges it.
        for gpu, value in (figure for figure in figures if not isinstance(figure[0], GpuPart)):
            others = [figure for peer, figure in figures if peer is not gpu and peer.name == gpu.name]
            usual, floor = median(others or [0]), self.floor(gpu, floor_key)
            text = f"is slow: {name.replace('_', ' ')} {value:,.0f} {unit}"
            close_to_peers = usual * (1 - self.peer_percent / 100)
            least_by_peers = min(close_to_peers, usual / 2) if peers_may_differ else close_to_peers
            yield Measurement(name, value, unit, gpu.address, floor=max(floor, least_by_peers) or None)
            if value < least_by_peers:
                yield fail(gpu, f"{text}, its peers {usual:,.0f}", Action.INSPECT)
            elif value < floor:
                yield fail(gpu, f"{text}, floor {floor:,.0f}", Action.INSPECT)
            elif value < close_to_peers:
                yield warn(gpu, f"{text}, its peers {usual:,.0f}; {peers_may_differ}")


@cache
def _model_floors(model: str) -> dict[str, float]:
    words = f" {model.replace('-', ' ')} "
    for glob, floors in shipped_table("gpu_floors").items():
        if fnmatchcase(words, glob) and not _VIRTUAL.search(model):
            return {key: float(value) for key, value in floors.items() if key != "source"}
    return {}


def judge_pcie(loaded: Sequence[tuple[Gpu, Readings]], expected: int) -> Verdicts:
    """An idle link drops its generation, so only the best reading under load counts."""
    best = [(gpu, max(load.pcie_generation)) for gpu, load in loaded if load.pcie_generation]
    for gpu, generation in best:
        yield Measurement("pcie_generation", generation, "", gpu.address, floor=expected or None)
        peers = max(other for peer, other in best if peer.name == gpu.name)
        if generation < expected:
            yield fail(gpu, f"runs PCIe Gen{generation} under load, expected Gen{expected}", Action.INSPECT)
        elif generation < peers:
            yield warn(gpu, f"runs PCIe Gen{generation} under load, its peers Gen{peers}", Action.INSPECT)
