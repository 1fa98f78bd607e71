"""`memory`: patterns over all free GPU memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from slurm_gpucheck.checks.registry import unknown
from slurm_gpucheck.deep.checks.memory.results import MemoryResult
from slurm_gpucheck.deep.gpu import pool
from slurm_gpucheck.deep.gpu.results import GpuResults
from slurm_gpucheck.deep.gpu.speed import SpeedJudge
from slurm_gpucheck.deep.gpu.work import GpuTest
from slurm_gpucheck.deep.needs import GPU_LIBRARY
from slurm_gpucheck.deep.node_under_test import NodeUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.result import DeepResult, Verdicts, wrong_result
from slurm_gpucheck.model.results import Action, Measurement
from slurm_gpucheck.model.text import counted

if TYPE_CHECKING:
    from slurm_gpucheck.deep.gpu.device import Device
    from slurm_gpucheck.deep.gpu.torch_device import TorchDevice

_LEAST_COVERAGE = 0.95
_SHARE_OF_A_SOAK = 0.25  # where `compute` has the rest


@dataclass(frozen=True)
class MemoryTest(GpuTest[MemoryResult]):
    name = "memory"

    full: bool
    seconds: float
    hold_seconds: float

    def run(self, gpus: "Sequence[Device]") -> MemoryResult:
        from slurm_gpucheck.deep.checks.memory import on_gpu

        return on_gpu.test(gpus[0], self.full, self.seconds, self.hold_seconds)

    def run_with_torch(self, gpus: "Sequence[TorchDevice]") -> MemoryResult:
        from slurm_gpucheck.deep.checks.memory import with_torch

        return with_torch.test(gpus[0], self.full, self.seconds, self.hold_seconds)


@deep_check(
    "memory",
    scope=Scope.NODE,
    needs=[GPU_LIBRARY],
    seconds=pool.time_limit,
    default=True,
    order=20,
    aliases=["gpu"],
    shows_faults=["bit-flip"],
    judged_by=["deep.peer_percent", "deep.corrected_ecc_limit"],
)
def memory(node: NodeUnderTest) -> DeepResult:
    """Moving inversions over 99% of free GPU memory."""
    half = soak_seconds(node) / 2
    results = node.workers.run(MemoryTest(node.full, half, min(node.settings.hold_seconds, half)))
    return judge(results, node.speeds, node.snapshot.driver.cuda)


def soak_seconds(node: NodeUnderTest) -> float:
    """The part of the load that goes to `memory`. At level `quick` it writes each pattern only once."""
    if not node.full or "memory" not in node.checks:
        return 0.0
    return node.load_seconds * (_SHARE_OF_A_SOAK if "compute" in node.checks else 1)


def judge(results: GpuResults[MemoryResult], speeds: SpeedJudge, cuda: int | None = None) -> DeepResult:
    judged = DeepResult.of([*_verdicts(results, speeds), *results.gaps([MemoryTest.name], cuda)])
    if not judged.is_clean:
        return judged
    size = sum(result.tested for _, result in results.finished) / 1e9
    patterns = min(result.patterns for _, result in results.finished)
    return judged.with_pass(
        f"{size:,.1f} GB on {counted(len(results.finished), 'GPU')} held {patterns} patterns"
    )


def _verdicts(results: GpuResults[MemoryResult], speeds: SpeedJudge) -> Verdicts:
    for gpu, result in results.finished:
        coverage = result.tested / result.free
        yield Measurement("memory_tested", result.tested / 1e9, "GB", gpu.address)
        yield Measurement("memory_coverage", 100 * coverage, "%", gpu.address, floor=100 * _LEAST_COVERAGE)
        if result.wrong:
            first = result.examples[0].partition(":")[0]
            text = f"memory has {counted(result.wrong, 'bad word')}, the first at {first}"
            yield wrong_result(gpu, text, Action.RMA, *result.examples)
        elif coverage < _LEAST_COVERAGE:
            yield unknown(gpu, f"gave only {coverage:.0%} of its free memory to the test")
    figures = [(gpu, result.gbytes) for gpu, result in results.finished]
    yield from speeds.judge("memory_bandwidth", "GB/s", figures, "hbm_gbytes")
