"""Which GPUs computed wrongly: against themselves, against the CPU, SM against SM, and against each other."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slurm_gpucheck.checks.registry import unknown
from slurm_gpucheck.deep.checks.compute.results import Case, ComputeResult, UnitResult
from slurm_gpucheck.deep.result import wrong_result
from slurm_gpucheck.model.results import Action, Finding
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.text import counted

Finished = Sequence[tuple[Gpu, ComputeResult]]
_NAMED_SMS = 8
_LIKELY_SOFTWARE = "on every GPU alike, so the driver or a library is likelier at fault"


class WrongResult(NamedTuple):
    gpu: Gpu
    finding: Finding
    case: Case | None = None  # to keep, where the GPU is blamed


def find(finished: Finished) -> list[WrongResult]:
    found: list[WrongResult] = []
    for gpu, result in finished:
        found += _in_units(gpu, result, finished)  # first, as only they name an SM
        found += _in_matmuls(gpu, result, finished)
    return [*found, *_outvoted_by_peers(finished)]


def _blamed(gpu: Gpu, text: str, case: Case | None, *examples: str) -> WrongResult:
    evidence = (str(case), *examples) if case else examples
    return WrongResult(gpu, wrong_result(gpu, text, Action.RMA, *evidence), case)


def _in_matmuls(gpu: Gpu, result: ComputeResult, finished: Finished) -> Iterator[WrongResult]:
    for name, matmul in result.matmuls.items():
        if matmul.wrong:
            words = counted(matmul.wrong, "word")
            text = f"wrong {name} product: {words} changed in {matmul.products:,} repeats"
            yield _blamed(gpu, text, matmul.first_wrong, *matmul.examples)
        if matmul.error > matmul.tolerance:
            text = f"wrong {name} product: error {matmul.error:.2g}, allowed {matmul.tolerance:g}"
            errors = [other.matmuls[name].error for _, other in finished if name in other.matmuls]
            if len(errors) > 1 and min(errors) > matmul.tolerance:
                yield WrongResult(gpu, unknown(gpu, f"{text}, {_LIKELY_SOFTWARE}"))
            else:
                yield _blamed(gpu, text, matmul.first_wrong)


def _in_units(gpu: Gpu, result: ComputeResult, finished: Finished) -> Iterator[WrongResult]:
    for name, unit in result.units.items():
        on_each_gpu = [other.units[name] for _, other in finished if name in other.units]
        sms = sorted({*unit.outvoted, *unit.inexact})
        if len(on_each_gpu) > 1 and all(map(_is_wrong_throughout, on_each_gpu)):
            yield WrongResult(gpu, unknown(gpu, f"gives wrong results in unit {name}, {_LIKELY_SOFTWARE}"))
        elif sms:
            text = f"gives wrong results in unit {name} of {_named(sms, result.sm_count)}"
            yield _blamed(gpu, text, unit.first_wrong, f"SMs: {','.join(map(str, sms))}")
        elif unit.undecided:
            yield _blamed(gpu, f"gives results in unit {name} that differ from SM to SM", unit.first_wrong)
    reached = min((unit.reached for unit in result.units.values()), default=result.sm_count)
    if reached < result.sm_count:
        yield WrongResult(gpu, unknown(gpu, f"ran the SM test on only {reached} of {result.sm_count} SMs"))


def _is_wrong_throughout(unit: UnitResult) -> bool:
    return unit.undecided or 0 < unit.reached <= len(unit.inexact)


def _named(sms: Sequence[int], count: int) -> str:
    if len(sms) > _NAMED_SMS:
        return f"{len(sms)} of its {count} SMs"
    return f"SM {','.join(map(str, sms))}"


def _outvoted_by_peers(finished: Finished) -> Iterator[WrongResult]:
    """Like cards run the same kernels on the same data."""
    ballots: dict[tuple[Case, object], list[tuple[Gpu, str]]] = defaultdict(list)
    for gpu, result in finished:
        model = gpu.name, result.sm_count
        for name, matmul in result.matmuls.items():
            ballots[Case("matmul", name, result.seed, 0), (model, matmul.shape)].append((gpu, matmul.digest))
        for name, unit in result.units.items():
            ballots[Case("unit", name, result.seed, 0), model].append((gpu, unit.digest))
        for case, digest in result.replayed:
            shape = result.matmuls[case.name].shape if case.kind == "matmul" else None
            ballots[case, (model, shape, "replayed")].append((gpu, digest))
    for (case, _), digests in ballots.items():
        usual, votes = Counter(digest for _, digest in digests).most_common(1)[0]
        results = f"{case.name} {case.kind} results"
        for gpu, digest in digests:
            if 2 * votes <= len(digests):
                yield WrongResult(
                    gpu, unknown(gpu, f"and its peers differ in their {results}, with no majority")
                )
            elif digest != usual:
                yield _blamed(gpu, f"differs from {votes} other GPUs in its {results}", case)
