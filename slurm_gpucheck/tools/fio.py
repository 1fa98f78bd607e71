"""The output of `fio --output-format=json`."""

import os

from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.tools.common import Judged, Unreadable, adapter, json_in

_PERCENTILES = {"p50": "50.000000", "p99": "99.000000", "p999": "99.900000"}


@adapter("storage", "fio")
def judge(text: str) -> Judged:
    document = json_in(text)
    if "fio version" not in document:
        raise Unreadable("it is not fio's JSON")
    jobs = document.get("jobs") or [
        job for job in document["client_stats"] if job["jobname"] != "All clients"
    ]
    if errors := [job["error"] for job in jobs if job["error"]]:
        return [Finding("storage", Status.FAIL, f"fio failed: {os.strerror(errors[0])}", Action.RECHECK)], []
    measurements = []
    for way in ("read", "write"):
        if not (parts := [job[way] for job in jobs if job[way]["total_ios"]]):
            continue
        measurements += [
            Measurement(f"{way}_bandwidth", sum(part["bw_bytes"] for part in parts) / 1e9, "GB/s"),
            Measurement(f"{way}_iops", float(sum(part["iops"] for part in parts)), "IOPS"),
        ]
        for name, key in _PERCENTILES.items():  # of the slowest job: percentiles do not add up
            tables = (part[kind].get("percentile", {}) for part in parts for kind in ("clat_ns", "lat_ns"))
            if delays := [table[key] for table in tables if key in table]:
                measurements.append(Measurement(f"{way}_latency_{name}", max(delays) / 1000, "us"))
    if not measurements:
        raise Unreadable("no job did any I/O")
    rates = (f"{m.name.replace('_', ' ')} {m.value:,.4g} {m.unit}" for m in measurements if m.unit == "GB/s")
    return [Finding("storage", Status.PASS, ", ".join(rates))], measurements
