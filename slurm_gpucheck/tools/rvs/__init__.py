"""Judging the output of `rvs`, the ROCm Validation Suite. Its exit status says nothing of a GPU."""

import re
from collections.abc import Iterator, Mapping

from slurm_gpucheck.checks.registry import fail, unknown
from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.text import counted, one_line
from slurm_gpucheck.tools.common import Judged, Unreadable, first_line_with, last_line
from slurm_gpucheck.tools.registry import adapter
from slurm_gpucheck.tools.rvs.log import ActionLog, actions_in

_OWN_ERROR = re.compile(r"RVS-ERROR")
_WITH_A_VERDICT_FOR_EACH_GPU = ("gst", "iet")
_JUDGED_BY_THE_SUMMARY = ("babel", "pebb", "pbqt")  # they move data, and print only figures


@adapter("rvs", check="rvs")
def judge(text: str) -> Judged:
    return judge_run(text, {})


def judge_run(text: str, expected: Mapping[int, Gpu]) -> Judged:
    """`expected` has the GPUs that rvs was asked to test, by its ids for them. Raises Unreadable."""
    actions = actions_in(text)
    findings = [finding for name, action in actions.items() for finding in _flaws(name, action, expected)]
    if error := first_line_with(_OWN_ERROR, text):
        findings.append(unknown(None, f"rvs had trouble of its own: {one_line(error, 160)}"))
    failures = [finding for finding in findings if finding.status is Status.FAIL]
    return Judged(failures or findings or [_proof(text, actions)], list(_speeds(actions, expected)))


def _flaws(name: str, action: ActionLog, expected: Mapping[int, Gpu]) -> Iterator[Finding]:
    where = f"in rvs's {one_line(name, 60)}"
    for number, result in action.gpus.items():
        gpu = expected.get(number) or f"GPU {number}"
        if result.failure:
            yield fail(gpu, f"{one_line(result.failure, 100)} {where}", Action.INSPECT)
        elif not result.has_passed:
            yield unknown(gpu, f"has no verdict {where}; its last line is: {one_line(result.last_words, 80)}")
    if action.gpus or action.module in _WITH_A_VERDICT_FOR_EACH_GPU:
        for number in sorted(expected.keys() - action.gpus.keys()):
            yield unknown(expected[number], f"was not tested {where}")
        if not (expected or action.gpus):
            yield unknown(None, f"no GPU has a verdict {where}")
    if action.failure:
        yield fail(None, f"rvs's {one_line(name, 60)} {one_line(action.failure, 120)}", Action.INSPECT)
    if unfinished := action.memory_tests_begun - action.memory_tests_passed:
        yield unknown(None, f"memory test {min(unfinished)} did not end with a pass {where}")
    elif action.module == "mem" and not action.memory_tests_passed:
        yield unknown(None, f"no memory test ran {where}")
    if action.summary == "FAIL":
        yield unknown(None, f"rvs's {one_line(name, 60)} failed, and names no GPU as the cause")


def _proof(text: str, actions: Mapping[str, ActionLog]) -> Finding:
    tests = [action for action in actions.values() if _has_loaded_a_gpu(action)]
    if not tests and "Supported GPUs available" in text:
        raise Unreadable("it only lists the GPUs")
    if not tests:
        raise Unreadable(f"no test of a GPU has a verdict, and it ends: {last_line(text)}")
    gpus = {number for action in tests for number in action.gpus}
    proof = f"{counted(len(tests), 'action')} of rvs passed"
    return Finding("", Status.PASS, f"{proof} on {counted(len(gpus), 'GPU')}" if gpus else proof)


def _has_loaded_a_gpu(action: ActionLog) -> bool:
    has_moved_data = action.summary == "PASS" and action.module in _JUDGED_BY_THE_SUMMARY
    return bool(action.gpus or action.memory_tests_passed) or has_moved_data


def _speeds(actions: Mapping[str, ActionLog], expected: Mapping[int, Gpu]) -> Iterator[Measurement]:
    for name, action in actions.items():
        for number, result in action.gpus.items():
            if result.gflops is not None:
                device = expected[number].address if number in expected else f"GPU {number}"
                yield Measurement(one_line(name, 60), result.gflops, "GFLOP/s", device)
