"""The output of neper's tcp_stream and tcp_rr, from either end."""

import re

from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.tools.common import Judged, Unreadable, adapter


@adapter("net", "neper")
def judge(text: str) -> Judged:
    values = dict(re.findall(r"^(\w+)=(.*?)\r?\n", text, re.MULTILINE))  # a last line with no end may be cut
    if "num_flows" not in values:
        raise Unreadable(f"it is not neper's: {text.strip()[:120]}")
    if "remote_throughput" not in values:
        raise Unreadable("it is cut off, or the test never ended")
    if "request_size" in values:
        rate = float(values["throughput"])
        measurements = [Measurement("transactions", rate, "1/s")] + [
            Measurement(name, float(values[key]) * 1e6, "us")
            for name, key in (
                ("latency", "latency_mean"),
                ("latency_p50", "latency_p50"),
                ("latency_p99", "latency_p99"),
            )
            if key in values
        ]
        summary = f"{rate:,.0f} round trips a second"
    else:
        # Each end counts what it received, in bit/s. A one-way test leaves one of them at 0.
        ends = [float(values[key]) / 1e9 for key in ("local_throughput", "remote_throughput")]
        both_ways = values.get("enable_read") == values.get("enable_write") == "1"
        rate = min(ends) if both_ways else max(ends)
        measurements = [Measurement("throughput", rate, "Gb/s")]
        summary = f"{rate:.4g} Gb/s" + (" the slower way" if both_ways else "")
    verdict = (
        Finding("net", Status.PASS, summary) if rate else Finding("net", Status.FAIL, summary, Action.RECHECK)
    )
    return [verdict], measurements
