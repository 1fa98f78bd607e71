"""Judging `compute`. Pure, so it is tested on recorded figures."""

from collections.abc import Sequence
from statistics import median

from slurm_gpucheck.checks.registry import fail, warn
from slurm_gpucheck.deep.checks.compute import wrong_results
from slurm_gpucheck.deep.checks.compute.results import ComputeResult
from slurm_gpucheck.deep.checks.compute.wrong_results import Finished
from slurm_gpucheck.deep.gpu.results import GpuResults
from slurm_gpucheck.deep.gpu.sampler import Readings
from slurm_gpucheck.deep.gpu.speed import SpeedJudge, judge_pcie
from slurm_gpucheck.deep.result import DeepResult, Verdicts
from slurm_gpucheck.model.gpu_states import ClockReason
from slurm_gpucheck.model.results import Action, Measurement
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.text import counted, number

_HARDWARE_SLOWDOWNS = {
    ClockReason.POWER_BRAKE: "power brake",
    ClockReason.HARDWARE_THERMAL: "thermal slowdown",
    ClockReason.HARDWARE_SLOWDOWN: "hardware slowdown",
}


def judge(
    results: GpuResults[ComputeResult],
    speeds: SpeedJudge,
    pcie_generation: int | None = None,
    cuda: int | None = None,
) -> DeepResult:
    """With no `pcie_generation`, the PCIe link is not judged."""
    finished = results.finished
    verdicts = list(_verdicts(finished, speeds))
    if pcie_generation is not None:
        verdicts += judge_pcie([(gpu, result.load) for gpu, result in finished], pcie_generation)
    judged = DeepResult.of([*verdicts, *results.gaps(["compute"], cuda)])
    if not judged.is_clean:
        return judged
    return judged.with_pass(_proof([result for _, result in finished]))


def _proof(results: Sequence[ComputeResult]) -> str:
    """What was exercised, and for how long. No test can say that a GPU never errs."""
    first = results[0]
    products = sum(matmul.products for result in results for matmul in result.matmuls.values())
    work = f"{products:,} products ({', '.join(first.matmuls)})"
    if first.units:
        work += f" and {len(first.units)} units on each of {sum(result.sm_count for result in results)} SMs"
    seconds = number(min(result.seconds for result in results))
    return f"{work} agreed for {seconds} s on {counted(len(results), 'GPU')}, with seed {first.seed}"


def _verdicts(finished: Finished, speeds: SpeedJudge) -> Verdicts:
    yield from (wrong.finding for wrong in wrong_results.find(finished))
    for gpu, result in finished:
        yield from _under_load(gpu, result.load)
    for name in dict.fromkeys(name for _, result in finished for name in result.matmuls):
        figures = [(gpu, result.matmuls[name].tflops) for gpu, result in finished if name in result.matmuls]
        is_tensor = any(result.tensor == name for _, result in finished)
        yield from speeds.judge(name, "TFLOP/s", figures, "tensor_tflops" if is_tensor else "")


def _under_load(gpu: Gpu, load: Readings) -> Verdicts:
    if load.clock_mhz:
        yield Measurement("clock", float(median(load.clock_mhz)), "MHz", gpu.address)
    if load.temperature:
        yield Measurement("temperature", float(max(load.temperature)), "C", gpu.address)
    if load.milliwatts:
        yield Measurement("power", median(load.milliwatts) / 1000, "W", gpu.address)

    def is_mostly_set(mask: int) -> bool:
        return 2 * len([reasons for reasons in load.reasons if reasons & mask]) > len(load.reasons)

    if cause := next((text for mask, text in _HARDWARE_SLOWDOWNS.items() if is_mostly_set(mask)), None):
        yield fail(gpu, f"{cause} under load", Action.INSPECT)
    elif is_mostly_set(ClockReason.SOFTWARE_THERMAL):
        yield warn(gpu, "slows itself for heat under load", Action.INSPECT)
