"""Reading the log of the ROCm Validation Suite: its actions, and what each says of each GPU."""

import re
from collections import Counter
from dataclasses import dataclass, field

_LINE = re.compile(r"\[(?:RESULT|ERROR|INFO|DEBUG|TRACE) *\] \[[\d. ]+\] *(.*)")
_HEADING = re.compile(r"(Action|Module) name *: *(.+)")
_OF_AN_ACTION = re.compile(r"\[([^\]]+)\] +(.*)")
# Up to ROCm 6.1 the module and the id stood where `[GPU:: id]` stands now.
_OF_A_GPU = re.compile(r"(?:\[GPU:: *(\d+)\]|(?:gst|iet) (\d+)) +(.*)")
_SPEED = re.compile(
    r"GFLOPS ([\d.]+) Target (?:GFLOPS|stress) ?: ([\d.]+) met ?: ?(TRUE|FALSE)", re.IGNORECASE
)
_VERDICT = re.compile(r"pass ?: ?(TRUE|FALSE)", re.IGNORECASE)
_WRONG_PRODUCT = re.compile(r"(?:self|accu)-check error \S+")
_MEMORY_TEST = re.compile(r"mem +Test ?(\d+) ?(: PASS|[:\[])")
_MEMORY_ERRORS = re.compile(r"mem Number of errors ?: ?([1-9]\d*)")
_BABEL_ROW = re.compile(r" *(\d+) +(?:Read|Write|Copy|Mul|Add|Triad|Dot) +[1-9][\d.]* ")
_SUMMARY_ROW = re.compile(r"\| (\S.*?) +\| (\w+) +\| (PASS|FAIL) +\|")


@dataclass
class OnGpu:
    has_passed: bool = False
    gflops: float | None = None  # the lowest of its runs
    failure: str = ""
    last_words: str = ""


@dataclass
class ActionLog:
    """One action of rvs's configuration file."""

    module: str = ""
    gpus: dict[int, OnGpu] = field(default_factory=dict)  # by KFD's id
    failure: str = ""  # the modules `mem` and `babel` name no GPU
    memory_tests_begun: Counter[str] = field(default_factory=Counter)
    memory_tests_passed: Counter[str] = field(default_factory=Counter)
    summary: str = ""  # PASS or FAIL, in the table that newer releases end with


def actions_in(text: str) -> dict[str, ActionLog]:
    """By name, in the order in which they ran."""
    actions: dict[str, ActionLog] = {}
    current = ""
    for line in text.splitlines():
        if row := _SUMMARY_ROW.search(line):
            action = actions.setdefault(row[1], ActionLog())
            action.module = row[2].lower()
            if action.summary != "FAIL":
                action.summary = row[3]
        elif speed := _BABEL_ROW.match(line):  # it has no verdict, unless its values are wrong
            actions.setdefault(current, ActionLog()).gpus.setdefault(int(speed[1]), OnGpu()).has_passed = True
        logged = _LINE.search(line)
        if not logged:
            continue
        if heading := _HEADING.match(logged[1]):
            if heading[1] == "Action":
                current = heading[2]
            actions.setdefault(current, ActionLog()).module = heading[2] if heading[1] == "Module" else ""
        elif logged[1].startswith("Validation failed"):
            actions.setdefault(current, ActionLog()).failure = f"found wrong values: {logged[1]}"
        elif found := _OF_AN_ACTION.match(logged[1]):
            _read_message(actions.setdefault(found[1], ActionLog()), found[2])
    return actions


def _read_message(action: ActionLog, message: str) -> None:
    if found := _OF_A_GPU.match(message):
        _read_of_gpu(action.gpus.setdefault(int(found[1] or found[2]), OnGpu()), found[3])
    elif errors := _MEMORY_ERRORS.match(message):
        action.failure = f"found {errors[1]} errors in memory"
    elif test := _MEMORY_TEST.match(message):
        counts = action.memory_tests_passed if test[2] == ": PASS" else action.memory_tests_begun
        counts[test[1]] += 1


def _read_of_gpu(gpu: OnGpu, message: str) -> None:
    if speed := _SPEED.match(message):
        gflops, target = float(speed[1]), float(speed[2])
        gpu.gflops = gflops if gpu.gflops is None else min(gpu.gflops, gflops)
        gpu.has_passed = speed[3].upper() == "TRUE" and gflops > 0
        if speed[3].upper() == "FALSE":
            gpu.failure = gpu.failure or f"reached {gflops:,.0f} GFLOP/s, target {target:,.0f}"
    elif verdict := _VERDICT.match(message):
        gpu.has_passed = verdict[1].upper() == "TRUE"
        if not gpu.has_passed:
            gpu.failure = gpu.failure or "did not pass"
    elif _WRONG_PRODUCT.match(message):
        gpu.failure = f"gave a wrong product, {message}"
    elif message.startswith("Start of GPU ramp up"):  # a repeat needs a verdict of its own
        gpu.has_passed = False
    gpu.last_words = message
