"""Judging a speed against its floor and against the node's other GPUs."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from statistics import median
from typing import Any, NamedTuple

from slurm_gpucheck.checks.registry import fail
from slurm_gpucheck.config.profiles import Floors
from slurm_gpucheck.config.toml import shipped_table
from slurm_gpucheck.model.results import Action, Finding, Measurement
from slurm_gpucheck.model.snapshot import Gpu

Verdicts = Iterator[Finding | Measurement]


@cache
def _model_floors() -> dict[str, Any]:
    return shipped_table("gpu_floors")


class Yardstick(NamedTuple):
    floors: Floors
    peer_percent: float

    def floor(self, gpu: Gpu, key: str) -> float:
        """The profile's, else the model's. A site's lower power limit lowers the model's for matmuls."""
        if own := getattr(self.floors, key, 0):
            return float(own)
        fitting = (floors for glob, floors in _model_floors().items() if fnmatchcase(gpu.name or "", glob))
        model: dict[str, float] = next(fitting, {})
        capped = key == "tensor_tflops" and gpu.power_limit and gpu.power_default
        share = min(1.0, (gpu.power_limit or 1) / (gpu.power_default or 1)) if capped else 1.0
        return float(model.get(key, 0)) * share

    def judge(
        self, name: str, unit: str, figures: Sequence[tuple[Gpu, float]], floor_key: str = ""
    ) -> Verdicts:
        label = name.replace("_", " ")
        for gpu, value in figures:
            yield Measurement(name, value, unit, gpu.address)
            others = [figure for peer, figure in figures if peer is not gpu and peer.name == gpu.name]
            if others and value < (usual := median(others)) * (1 - self.peer_percent / 100):
                yield fail(
                    gpu, f"is slow: {label} {value:,.0f} {unit}, its peers {usual:,.0f}", Action.INSPECT
                )
            elif value < (floor := self.floor(gpu, floor_key)):
                yield fail(gpu, f"is slow: {label} {value:,.0f} {unit}, floor {floor:,.0f}", Action.INSPECT)
