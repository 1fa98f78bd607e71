"""The output of mdtest."""

import re

from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.tools.common import Judged, Unreadable, adapter

_RATES = re.compile(r"^SUMMARY(?: rate[^:]*)?:(.*?)(?=^SUMMARY|^-- finished)", re.MULTILINE | re.DOTALL)
_ROW = re.compile(r"^ *(Directory|File|Tree) (\w+)[ :]+[\d.]+ +[\d.]+ +([\d.]+) +[\d.]+", re.MULTILINE)


@adapter("storage", "mdtest")
def judge(text: str) -> Judged:
    if failed := re.search(r"^.*(?:ERROR|FAILED).*$", text, re.MULTILINE):
        return [Finding("storage", Status.FAIL, f"mdtest failed: {failed[0].strip()}", Action.RECHECK)], []
    if not (table := _RATES.search(text)) or "-- finished" not in text:
        raise Unreadable(
            "it is cut off before its summary ends" if "mdtest" in text else "it is not mdtest's"
        )
    rows = ((f"{what}_{how}".lower(), float(mean)) for what, how, mean in _ROW.findall(table[1]))
    if not (measurements := [Measurement(name, mean, "ops/s") for name, mean in rows if mean]):
        raise Unreadable("its summary has no rate above 0")
    return [Finding("storage", Status.PASS, f"{len(measurements)} metadata rates")], measurements
