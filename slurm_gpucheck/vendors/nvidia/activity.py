"""Sampling NVIDIA GPUs while a job runs on them. NVML runs in a child that can be abandoned."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from statistics import fmean
from typing import Any

from slurm_gpucheck.model.gpu_activity import ActivityReport, GpuActivity
from slurm_gpucheck.system.child import Child, Send

_INTERVAL_SECONDS = 0.25
_GRACE_SECONDS = 2.0
_GPU_IS_LOST = 15
_SM_CLOCK = 1
_ALL_LINKS = 0xFFFFFFFF
_NVLINK_KIB_FIELDS = (138, 139)  # sent and received
_GPM_METRICS = {"sm_percent": 2, "tensor_percent": 5, "dram_percent": 10}
# The most specific first: the plain hardware slowdown is set together with the two before it.
_THROTTLES = {
    0x80: "the power brake",
    0x40: "hardware thermal slowdown",
    0x8: "hardware slowdown",
    0x20: "software thermal slowdown",
}


def start(seconds: float) -> Callable[[], ActivityReport]:
    deadline = time.monotonic() + seconds
    child = Child(lambda send: _sample(send, deadline))

    def finish() -> ActivityReport:
        gpus = tuple(GpuActivity(**fields) for fields in child.messages(deadline + _GRACE_SECONDS))
        if child.outcome == "ended":
            return ActivityReport(gpus)
        if child.outcome in ("silent", "late"):
            return ActivityReport(gpus, "NVML gave no answer", driver_is_silent=True)
        return ActivityReport(gpus, f"NVML could not be read: {child.outcome}")

    return finish


def _sample(send: Send, deadline: float) -> None:
    import pynvml

    try:
        pynvml.nvmlInit()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return  # a node with no NVIDIA GPU
    samplers = [_GpuSampler(pynvml, number) for number in range(pynvml.nvmlDeviceGetCount())]
    while True:
        for sampler in samplers:
            sampler.read_once()
        if time.monotonic() + _INTERVAL_SECONDS > deadline:
            break
        time.sleep(_INTERVAL_SECONDS)
    for sampler in samplers:
        send(sampler.summary())


class _GpuSampler:
    def __init__(self, pynvml: Any, number: int) -> None:
        self.pynvml, self.number = pynvml, number
        self.lost = False
        self.readings: dict[str, list[float]] = defaultdict(list)
        self.throttles: Counter[str] = Counter()
        self.handle = self.call("nvmlDeviceGetHandleByIndex", number)
        self.began = time.monotonic()
        self.first_gpm = self.gpm_sample()
        self.first_link_bytes = self.link_bytes()

    def call(self, name: str, *arguments: Any) -> Any:
        """None if the GPU or the driver does not offer the call, or if it fails."""
        try:
            return getattr(self.pynvml, name)(*arguments)
        except self.pynvml.NVMLError as error:
            if error.value == _GPU_IS_LOST:
                self.lost = True
            return None

    def get(self, name: str, *arguments: Any) -> Any:
        if self.handle is None:
            return None
        return self.call(f"nvmlDeviceGet{name}", self.handle, *arguments)

    def read_once(self) -> None:
        if rates := self.get("UtilizationRates"):
            self.readings["busy_percent"].append(rates.gpu)
            self.readings["memory_percent"].append(rates.memory)
        if milliwatts := self.get("PowerUsage"):
            self.readings["watts"].append(milliwatts / 1000)
        if clock := self.get("ClockInfo", _SM_CLOCK):
            self.readings["clock_mhz"].append(clock)
        reasons = self.get("CurrentClocksEventReasons")
        if reasons is None:
            reasons = self.get("CurrentClocksThrottleReasons") or 0
        self.throttles[next((name for bit, name in _THROTTLES.items() if reasons & bit), "")] += 1

    def gpm_sample(self) -> Any:
        if self.handle is None or (sample := self.call("nvmlGpmSampleAlloc")) is None:
            return None
        return self.call("nvmlGpmSampleGet", self.handle, sample)

    def gpm_metrics(self) -> dict[str, float]:
        if self.first_gpm is None or (last := self.gpm_sample()) is None:
            return {}
        request = self.pynvml.c_nvmlGpmMetricsGet_t()
        request.version = self.pynvml.NVML_GPM_METRICS_GET_VERSION
        request.numMetrics = len(_GPM_METRICS)
        request.sample1, request.sample2 = self.first_gpm, last
        for position, metric in enumerate(_GPM_METRICS.values()):
            request.metrics[position].metricId = metric
        if self.call("nvmlGpmMetricsGet", request) is None:
            return {}
        answers = zip(_GPM_METRICS, request.metrics, strict=False)
        return {name: answer.value for name, answer in answers if not answer.nvmlReturn}

    def link_bytes(self) -> int | None:
        fields = self.get("FieldValues", [(field, _ALL_LINKS) for field in _NVLINK_KIB_FIELDS]) or ()
        counts = [field.value.ullVal * 1024 for field in fields if not field.nvmlReturn]
        return sum(counts) if counts else None

    def fault(self) -> str:
        uncorrected = self.get("TotalEccErrors", 1, 0)
        if self.lost:
            return "has fallen off the bus"
        return "has uncorrectable memory errors" if uncorrected else ""

    def summary(self) -> dict[str, Any]:
        """GpuActivity's fields, as plain values."""
        fields: dict[str, Any] = {name: fmean(values) for name, values in self.readings.items()}
        fields.update(self.gpm_metrics())
        link_bytes = self.link_bytes()
        if link_bytes is not None and self.first_link_bytes is not None:
            fields["link_rate"] = max(0, link_bytes - self.first_link_bytes) / (time.monotonic() - self.began)
        if pci := self.get("PciInfo"):
            fields["address"] = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
        if milliwatts := self.get("EnforcedPowerLimit"):
            fields["limit_watts"] = milliwatts / 1000
        with suppress(UnicodeDecodeError):  # a blank InfoROM gives bytes that are no text
            fields["uuid"] = self.get("UUID") or ""
        processes = self.get("ComputeRunningProcesses") or ()
        fields["memory_by_pid"] = {process.pid: process.usedGpuMemory or 0 for process in processes}
        fields["throttled"] = self.throttles.most_common(1)[0][0]
        return fields | {"number": self.number, "fault": self.fault()}
