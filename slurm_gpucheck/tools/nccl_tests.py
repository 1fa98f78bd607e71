"""The output of nccl-tests' programs, from before and after 2.13."""

import re
from typing import NamedTuple

from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.tools.common import Judged, Unreadable, adapter

_PREFIX = re.compile(r"^(?:\[\d+,\d+\]<std\w+>:|\s*\d+: )")  # mpirun's and srun's labels
_RANK = re.compile(r"#\s+Rank\s+(\d+)\s.*? on\s+(\S+) device")
_ROW = re.compile(r"\s*(\d+)\s+\d+\s+[a-z]\w+\s")
_FAILURE = re.compile(r"Test (?:NCCL|CUDA) failure|Test failure|Test timeout")
SOCKETS = re.compile(r"NCCL INFO Using network Socket|via NET/Socket")


class Run(NamedTuple):
    hosts: dict[int, str]  # by rank
    rows: list[tuple[int, float]]  # size, and out-of-place bus bandwidth
    validated: bool
    wrong: bool
    failure: str
    complete: bool


def read(text: str) -> Run:
    hosts: dict[int, str] = {}
    rows, columns = [], list[str]()
    validated = wrong = False
    failure, started, ended, last_size = "", 0, 0, 0
    for line in (_PREFIX.sub("", line) for line in text.splitlines()):
        words = line.split()
        if rank := _RANK.match(line):
            hosts[int(rank[1])] = rank[2]
        elif line.startswith("#") and "busbw" in words:
            columns, started = words[words.index("algbw") - 1 :], started + 1
        elif columns and _ROW.match(line):
            # What comes before the first time differs by release and collective, so count from it.
            cells = words[next((at for at in range(3, len(words)) if _is_time(words, at)), len(words)) :]
            last_size = int(words[0])
            if len(cells) >= len(columns) and "NCCL" not in cells[: len(columns)]:
                rows.append((last_size, float(cells[columns.index("busbw")])))
                errors = [
                    cell for name, cell in zip(columns, cells, strict=False) if name in ("#wrong", "error")
                ]
                validated |= any(cell != "N/A" for cell in errors)
                wrong |= "#wrong" in columns and any(cell != "N/A" and float(cell) > 0 for cell in errors)
        elif "Out of bounds values" in line:
            wrong |= "FAILED" in line
        elif re.search(r"Avg bus bandwidth\s*:\s*\S", line):
            ended += 1
            failure = failure or ("below NCCL_TESTS_MIN_BW" if "FAILED" in line else "")
        elif _FAILURE.search(line) and not failure:
            failure = line.strip()
    complete = bool(rows) and ended >= started and rows[-1][0] == last_size
    return Run(hosts, rows, validated, wrong, failure, complete)


def _is_time(words: list[str], at: int) -> bool:
    """Not the reduction's name, nor the root that follows one or stands in its place."""
    if not words[at][0].isdigit():
        return False
    after = words[at + 1 : at + 4]  # algbw, busbw and the errors, which are never plain decimals
    return len(after) == 3 and not re.fullmatch(r"\d+\.\d+", after[2]) and after[1] != "N/A"


@adapter("nccl", "nccl-tests")
def judge(text: str) -> Judged:
    run = read(text)
    if run.wrong:
        return [Finding("nccl", Status.FAIL, "nccl-tests found wrong values", Action.INSPECT)], []
    if run.failure:
        return [Finding("nccl", Status.FAIL, f"nccl-tests failed: {run.failure}", Action.RECHECK)], []
    if not run.rows:
        raise Unreadable(
            "it has no table: " + next((s for s in text.splitlines() if re.search(r"\w", s)), "")
        )
    if not run.complete:
        raise Unreadable("it is cut off before the end of its table")
    size, busbw = max(reversed(run.rows), key=lambda row: row[0])
    ranks, hosts = len(run.hosts), len(set(run.hosts.values()))
    proof = f"busbw {busbw:g} GB/s at {size:,} bytes, {ranks} rank(s) on {hosts} host(s)"
    if ranks == 1 or not busbw:
        finding = Finding("nccl", Status.UNKNOWN, f"{proof}: nothing crossed a link")
    elif sorted(run.hosts) != list(range(ranks)):
        finding = Finding("nccl", Status.UNKNOWN, f"{proof}: some ranks are missing from its list")
    elif hosts > 1 and SOCKETS.search(text):
        finding = Finding("nccl", Status.WARN, f"{proof}: NCCL fell back to sockets", Action.CONFIG)
    else:
        finding = Finding(
            "nccl", Status.PASS, proof + ("" if run.validated else "; values were not validated")
        )
    return [finding], [Measurement("busbw", busbw, "GB/s")]
