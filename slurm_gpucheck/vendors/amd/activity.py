"""Sampling AMD GPUs while a job runs on them. The reads run in a child that can be abandoned."""

import time
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Any

from slurm_gpucheck.model.gpu_activity import ActivityReport, GpuActivity
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.vendors.amd import gpu_metrics, kfd, ras
from slurm_gpucheck.vendors.amd.gpu_files import GpuFiles

_INTERVAL_SECONDS = 0.25
_GRACE_SECONDS = 2.0
_MOST_OF_THE_TIME = 0.5


def start(seconds: float) -> Callable[[], ActivityReport]:
    deadline = time.monotonic() + seconds
    child = Child(lambda send: _sample(send, deadline))

    def finish() -> ActivityReport:
        gpus = tuple(GpuActivity(**fields) for fields in child.messages(deadline + _GRACE_SECONDS))
        if child.outcome == "ended":
            return ActivityReport(gpus)
        if child.outcome in ("silent", "late"):
            return ActivityReport(gpus, "amdgpu gave no answer", driver_is_silent=True)
        return ActivityReport(gpus, f"the GPUs could not be read: {child.outcome}")

    return finish


def _sample(send: Send, deadline: float) -> None:
    samplers = [_GpuSampler(parts) for parts in kfd.read_topology().gpus().values()]
    while samplers:
        for sampler in samplers:
            sampler.read_once()
        if time.monotonic() + _INTERVAL_SECONDS > deadline:
            break
        time.sleep(_INTERVAL_SECONDS)
    for number, sampler in enumerate(samplers):
        send(sampler.summary() | {"number": number})


class _GpuSampler:
    def __init__(self, parts: list[kfd.Device]) -> None:
        self.parts, self.files = parts, GpuFiles(parts[0].address)
        self.readings: dict[str, list[float]] = defaultdict(list)
        self.began, self.first = time.monotonic(), self.files.metrics()
        self.first_errors = self.uncorrected_errors()

    def uncorrected_errors(self) -> int | None:
        """These totals outlast a repair, so only a rise is the job's concern."""
        counters = ras.read_counts(self.files)["counters"]
        blocks = set(ras.blocks_with(ras.UNCORRECTED, counters)) - {ras.FATAL, ras.POISON_USED}
        if any(name.startswith("ras/") for name in self.files.errors):
            return None
        return sum(int(counters[ras.counter(block, ras.UNCORRECTED)]) for block in blocks)

    def read_once(self) -> None:
        milliwatts = self.files.milliwatts()
        now = {
            "busy_percent": self.files.number("gpu_busy_percent"),
            "memory_percent": self.files.number("mem_busy_percent"),
            "watts": milliwatts / 1000 if milliwatts else None,
            "clock_mhz": self.files.clock_mhz(),
        }
        for name, value in now.items():
            if value is not None:
                self.readings[name].append(value)

    def summary(self) -> dict[str, Any]:
        """GpuActivity's fields, as plain values."""
        last, errors = self.files.metrics(), self.uncorrected_errors()
        fields: dict[str, Any] = {name: fmean(values) for name, values in self.readings.items()}
        if last.xgmi_kib and self.first.xgmi_kib:
            kib = sum(filter(None, last.xgmi_kib)) - sum(filter(None, self.first.xgmi_kib))
            fields["link_rate"] = max(0, kib) * 1024 / (time.monotonic() - self.began)
        for cause, share in gpu_metrics.throttled_shares(self.first.ticks, last.ticks).items():
            if share > _MOST_OF_THE_TIME and cause != gpu_metrics.POWER_CAP:
                fields["throttled"] = cause
        if errors is not None and self.first_errors is not None and errors > self.first_errors:
            fields["fault"] = "has uncorrectable errors"
        return fields | {
            "link_name": "xGMI",
            "address": self.parts[0].address,
            "uuid": kfd.uuid_of(self.parts[0]),
            "limit_watts": self.files.limit_watts(),
            "memory_by_pid": kfd.memory_by_pid(self.parts),
        }
