"""The output of perftest's bandwidth programs, such as ib_write_bw."""

import re

from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.tools.common import Judged, Unreadable, adapter

_GBITS = {"Gb": 1.0, "MB": 2**20 * 8 / 1e9, "MiB": 2**20 * 8 / 1e9}  # its MB is a MiB
_ROW = re.compile(r"^ *(\d+)[ \t]+\d+[ \t]+[\d.]+[ \t]+([\d.]+)[ \t]+[\d.]+[ \t]*$", re.MULTILINE)
_FAILED = re.compile(r"Completion with error.*|Failed status \d+.*|Failed to complete run_iter.*")


@adapter("rdma", "perftest")
def judge(text: str) -> Judged:
    if failed := _FAILED.search(text):
        return [Finding("rdma", Status.FAIL, f"RDMA writes failed: {failed[0].strip()}", Action.RECHECK)], []
    unit, rows = re.search(r"BW average\[(\w+)/sec\]", text), list(_ROW.finditer(text))
    if not unit or not rows:
        said = [line.strip() for line in text.splitlines() if re.search(r"\w", line)]
        raise Unreadable(f"it has no bandwidth row, and ends: {said[-1][:120]}")
    if "-----" not in text[rows[-1].end() :]:
        raise Unreadable("it is cut off before the end of its table")
    size = max(int(row[1]) for row in rows)
    rate = min(float(row[2]) for row in rows if int(row[1]) == size) * _GBITS[unit[1]]
    summary = f"{rate:.4g} Gb/s at {size:,} bytes"
    verdict = (
        Finding("rdma", Status.PASS, summary)
        if rate
        else Finding("rdma", Status.FAIL, summary, Action.RECHECK)
    )
    return [verdict], [Measurement("throughput", rate, "Gb/s")]
