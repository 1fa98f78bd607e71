"""Judging `compute`. Pure, so it is tested on recorded figures."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from slurm_gpucheck.checks.registry import fail, unknown, warn
from slurm_gpucheck.deep.checks.compute.results import ComputeResult
from slurm_gpucheck.deep.gpu.results import GpuResults
from slurm_gpucheck.deep.gpu.sampler import Readings
from slurm_gpucheck.deep.gpu.speed import SpeedJudge, judge_pcie
from slurm_gpucheck.deep.result import DeepResult, Verdicts
from slurm_gpucheck.model.gpu_states import ClockReason
from slurm_gpucheck.model.results import Action, Finding, Measurement
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.text import counted

Finished = Sequence[tuple[Gpu, ComputeResult]]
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
    products = sum(matmul.products for _, result in finished for matmul in result.matmuls.values())
    sms = sum(result.sms.reached for _, result in finished)
    precisions = ", ".join(finished[0][1].matmuls)
    return judged.with_pass(
        f"{products:,} products ({precisions}) and {sms} SMs agree on {counted(len(finished), 'GPU')}"
    )


def _verdicts(finished: Finished, speeds: SpeedJudge) -> Verdicts:
    for gpu, result in finished:
        yield from _correctness(gpu, result)
        yield from _under_load(gpu, result.load)
    yield from _agreement(finished)
    for name in dict.fromkeys(name for _, result in finished for name in result.matmuls):
        figures = [(gpu, result.matmuls[name].tflops) for gpu, result in finished if name in result.matmuls]
        is_tensor = any(result.tensor == name for _, result in finished)
        yield from speeds.judge(name, "TFLOP/s", figures, "tensor_tflops" if is_tensor else "")


def _correctness(gpu: Gpu, result: ComputeResult) -> Iterator[Finding]:
    for name, matmul in result.matmuls.items():
        if matmul.error > matmul.tolerance:
            text = f"wrong {name} product: error {matmul.error:.2g}, allowed {matmul.tolerance:g}"
            yield fail(gpu, text, Action.RMA)
        if matmul.wrong:
            words = counted(matmul.wrong, "word")
            text = f"wrong {name} product: {words} changed in {matmul.products:,} repeats"
            yield fail(gpu, text, Action.RMA, *matmul.examples)
    sms = result.sms
    if sms.wrong:
        yield fail(gpu, f"SM {','.join(map(str, sms.wrong))} disagrees with the other SMs", Action.RMA)
    if sms.reached < sms.count:
        yield unknown(gpu, f"ran the SM test on only {sms.reached} of {sms.count} SMs")


def _agreement(finished: Finished) -> Iterator[Finding]:
    """Like cards run the same kernels on the same data."""
    groups: dict[tuple[object, ...], list[tuple[Gpu, str]]] = defaultdict(list)
    for gpu, result in finished:
        kind = gpu.name, result.sms.count
        groups["SM", kind].append((gpu, result.sms.digest))
        for precision, matmul in result.matmuls.items():
            groups[precision, kind, matmul.shape].append((gpu, matmul.digest))
    for (name, *_), digests in groups.items():
        usual, votes = Counter(digest for _, digest in digests).most_common(1)[0]
        for gpu, digest in digests:
            if 2 * votes <= len(digests):
                yield unknown(gpu, f"and its peers differ in their {name} results, with no majority")
            elif digest != usual:
                yield fail(gpu, f"{name} result differs from that of {votes} other GPUs", Action.RMA)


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
