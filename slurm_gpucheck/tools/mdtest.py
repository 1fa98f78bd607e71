"""The output of mdtest, from 1.9 on."""

import re

from slurm_gpucheck.model.results import Measurement
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.tools.common import Judged, Unreadable, failed, first_line_with, last_line, passed
from slurm_gpucheck.tools.registry import adapter

_ABORTED = re.compile(r"\bERROR:|\bFAILED in ")
# Since 2021 an operation that fails is only a warning, and still counts in the rate.
# Ranks race to make the test directory, so a warning about that one is harmless.
_FAILED_OPERATION = re.compile(
    r"WARNING: .{0,20}?(?:unable to (?:create|mknode|open|stat|read|write|verify|rename|remove) (?!test dir)"
    r"|\b(?:read|write|fsync|unlink|rename)\(.*(?:failed|EOF prematurely))",
    re.IGNORECASE,
)
_WRONG_COMMAND = re.compile(
    r"not compatible with|must be |only specify|cannot have m|requires that|doesn't make sense"
    r"|does only work|Unrecognized I/O API|[Bb]ackend does|Permission denied|saveRankPerformanceDetails"
)
_RATES_HEADING = re.compile(r"SUMMARY(?: rate[^:\n]{0,40})?:")
_ROW = re.compile(r"^\s*(Directory|File|Tree) (\w+)[ \t:]+(\d[\d. \t]*)$")


@adapter("mdtest", check="storage")
def judge(text: str) -> Judged:
    """Of several summaries, as from a rising number of tasks, the last counts."""
    if not re.search(r"mdtest|SUMMARY|-- started at|Process \d+.{0,80}FAILED in", text):
        raise Unreadable(f"it is not mdtest's, and ends: {last_line(text)}")
    abort = first_line_with(_ABORTED, text)
    if _WRONG_COMMAND.search(abort):
        raise Unreadable(f"it could not run as asked: {abort}")
    if abort:
        return failed(f"mdtest failed: {abort}")
    if warning := first_line_with(_FAILED_OPERATION, text):
        count = len(_FAILED_OPERATION.findall(text))
        return failed(f"{counted(count, 'operation')} of mdtest failed, the first with {warning}")
    if any(run.count("launched with 1 total task") > 1 for run in text.split("-- finished")):
        raise Unreadable("each task ran alone: is it built for the MPI that started it?")
    measurements = _rates(_last_summary(text))
    if not measurements:
        raise Unreadable("its summary has no rate above 0")
    return passed(f"{len(measurements)} metadata rates", measurements)


def _last_summary(text: str) -> str:
    before, finished, after = text.rpartition("-- finished")
    if not finished or "was launched with" in after:
        raise Unreadable("it is cut off before its summary ends")
    _, *summaries = _RATES_HEADING.split(before)
    if not summaries:
        raise Unreadable("it has no summary of rates")
    return summaries[-1].partition("SUMMARY")[0]


def _rates(summary: str) -> list[Measurement]:
    """With statistics for each rank there are two means, and the second is that of all ranks together."""
    columns = re.findall(r"\b(?:Max|Min|Mean|Std Dev)\b", summary)
    measurements = []
    for line in summary.splitlines():
        if row := _ROW.match(line):
            cells = row[3].split()
            names = columns if len(columns) == len(cells) else ["Max", "Min", "Mean"]
            mean = float(dict(zip(names, cells, strict=False))["Mean"])
            if mean > 0:
                measurements.append(Measurement(f"{row[1]}_{row[2]}".lower(), mean, "ops/s"))
    return measurements
