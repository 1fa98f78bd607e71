"""The `key=value` lines of neper's stream and round-trip programs, from either end."""

import re

from slurm_gpucheck.model.results import Measurement
from slurm_gpucheck.tools.common import Judged, Unreadable, last_line, passed_if_above_zero
from slurm_gpucheck.tools.registry import adapter

_RUN_START = re.compile(r"^(?= *VERSION=)", re.MULTILINE)
_PAIR = re.compile(r"^ *([\w.]+) *= *(.*)$", re.MULTILINE)
_LATENCIES = {"latency": "latency_mean", "latency_p50": "latency_p50", "latency_p99": "latency_p99"}
_BITS_PER_SECOND = {
    "bit/s": 1,
    "kbit/s": 1e3,
    "Mbit/s": 1e6,
    "Gbit/s": 1e9,
    "B/s": 8,
    "KiB/s": 8 * 2**10,
    "MiB/s": 8 * 2**20,
    "GiB/s": 8 * 2**30,
}
_CUT_OFF = "it is cut off, or the test never ended"


@adapter("neper", check="net")
def judge(text: str) -> Judged:
    """Of several runs, the slowest counts."""
    runs = [_values(part) for part in _RUN_START.split(text) if "num_flows" in part or "VERSION=" in part]
    if not any("num_flows" in values for values in runs):
        raise Unreadable(f"it has none of neper's keys, and ends: {last_line(text)}")
    results = [_round_trips(values) if "request_size" in values else _stream(values) for values in runs]
    return min(results, key=lambda judged: judged.measurements[0].value)


def _values(run: str) -> dict[str, str]:
    """A last line with no end may be cut. It is believed only if it is the line that ends a run."""
    whole_lines, _, unfinished = run.rpartition("\n")
    values = dict(_PAIR.findall(whole_lines))
    if last := re.fullmatch(r" *remote_throughput=(\d+)", unfinished):
        has_lost_digits = 0 < int(last[1]) < float(values.get("local_throughput", 0)) / 5
        if not has_lost_digits:
            values["remote_throughput"] = last[1]
    return values


def _round_trips(values: dict[str, str]) -> Judged:
    if "throughput" in values:
        rate = float(values["throughput"])
    elif "remote_throughput" in values:
        rate = max(_rates_at_both_ends(values))
    else:
        raise Unreadable(_CUT_OFF)
    latencies = [
        Measurement(name, float(values[key]) * 1e6, "us") for name, key in _LATENCIES.items() if key in values
    ]
    transactions = Measurement("transactions", rate, "1/s")
    return passed_if_above_zero(f"{rate:,.0f} round trips a second", transactions, *latencies)


def _stream(values: dict[str, str]) -> Judged:
    both_ways = values.get("enable_read") == values.get("enable_write") == "1"
    which = ""
    if "remote_throughput" in values and both_ways:
        bits_per_second, which = min(_rates_at_both_ends(values)), " the slower way"
    elif "remote_throughput" in values:
        bits_per_second = max(_rates_at_both_ends(values))  # the end that only sent says 0
    elif "throughput_Mbps" in values:  # early releases report only what this end received
        bits_per_second = float(values["throughput_Mbps"]) * 1e6
    elif "throughput_units" in values and not both_ways:
        bits_per_second = float(values["throughput"]) * _BITS_PER_SECOND[values["throughput_units"]]
    else:
        raise Unreadable(_CUT_OFF)
    throughput = Measurement("throughput", bits_per_second / 1e9, "Gb/s")
    return passed_if_above_zero(f"{throughput.value:.4g} Gb/s{which}", throughput)


def _rates_at_both_ends(values: dict[str, str]) -> tuple[float, float]:
    return float(values["local_throughput"]), float(values["remote_throughput"])
