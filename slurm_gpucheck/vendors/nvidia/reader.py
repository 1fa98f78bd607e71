"""The NVML calls. They run in a child, which names each call before it makes it.

A hook imports this before all else, so it imports next to nothing.
"""

from __future__ import annotations

import os

from slurm_gpucheck.system.child import Child, Send

TYPE_CHECKING = False  # spares the import of typing
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

SYSTEM = -1  # in place of a GPU's number
# Invalid argument, not supported, no permission, not found, old driver, old struct, not ready.
_NOT_OFFERED = (2, 3, 4, 6, 13, 25, 27)
_NO_LIBRARY, _GPU_IS_LOST = 12, 15
_FIRST_IDLE_STATE = 8  # P8
_MAX_NVLINKS = 18
_UNION_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")

# Field of Gpu -> the call and its arguments.
_PLAIN = {
    "name": ("Name",),
    "uuid": ("UUID",),
    "serial": ("Serial",),
    "minor": ("MinorNumber",),
    "persistence": ("PersistenceMode",),
    "ecc_corrected": ("TotalEccErrors", 0, 0),
    "ecc_uncorrected": ("TotalEccErrors", 1, 0),
    "retirement_pending": ("RetiredPagesPendingStatus",),
    "unrepairable": ("UnrepairableMemoryFlag_v1",),
    "temperature": ("Temperature", 0),
    "slowdown_temperature": ("TemperatureThreshold", 1),
    "memory_temperature_limit": ("TemperatureThreshold", 2),
    "margin": ("MarginTemperature",),
    "pcie_width": ("CurrPcieLinkWidth",),
    "pcie_replays": ("PcieReplayCounter",),
    "compute_mode": ("ComputeMode",),
}
_INVENTORY = {
    "vbios": ("VbiosVersion",),
    "inforom": ("InforomImageVersion",),
    "part_number": ("BoardPartNumber",),
    "lifetime_corrected": ("TotalEccErrors", 0, 1),
    "lifetime_uncorrected": ("TotalEccErrors", 1, 1),
}
# The ids of NVML's fields.
_RETIRED_SINGLE, _RETIRED_DOUBLE, _MEMORY_TEMPERATURE, _RECOVERY_ACTION = 29, 30, 82, 230
_LINK_COUNT, _LINK_STATE = 91, 165
_LINK_ERRORS = {"replay": 161, "recovery": 162, "crc": 163}
_NVLINK5_ERRORS = {"recovery": 215, "effective": 219}
_LINK_ERROR_COUNTERS = {"replay": 0, "recovery": 1, "crc": 2}  # for the call that older GPUs have instead
# The newest first. nvidia-ml-py 12 has another name for the second.
_FABRIC_CALLS = (
    ("GpuFabricInfoV", "c_nvmlGpuFabricInfo_v3_t"),
    ("GpuFabricInfoV", "c_nvmlGpuFabricInfo_v2_t"),
    ("GpuFabricInfoV", "c_nvmlGpuFabricInfoV_t"),
    ("GpuFabricInfo", "c_nvmlGpuFabricInfo_t"),
)


def start(inventory: bool = False) -> Child:
    """Its messages are (GPU number, the call about to be made or None, fields read)."""
    return Child(lambda send: _read_system(send, inventory))


def _read_system(send: Send, inventory: bool) -> None:
    os.setsid()  # Slurm kills a hook's process group, and a slow start must be left to finish
    import pynvml

    def ask(call: str) -> Any:
        send((SYSTEM, call, {}))
        return getattr(pynvml, call)()

    try:
        ask("nvmlInit")
        count = ask("nvmlDeviceGetCount")
    except pynvml.NVMLError as error:
        from slurm_gpucheck.vendors.nvidia import libraries

        damage = libraries.damage("libnvidia-ml.so.1") if error.value == _NO_LIBRARY else None
        send((SYSTEM, None, {"init_error": error.value, "fault_detail": damage or ""}))
        return
    send((SYSTEM, None, {"gpu_count": count}))
    for number in range(count):
        _GpuReader(pynvml, send, number).read(inventory)
    if inventory:
        send((SYSTEM, None, {"cuda": ask("nvmlSystemGetCudaDriverVersion")}))


class _GpuReader:
    def __init__(self, pynvml: Any, send: Send, number: int) -> None:
        self.pynvml, self.send, self.number = pynvml, send, number
        self.found: dict[str, Any] = {}
        self.errors: dict[str, int] = {}

    def read(self, inventory: bool) -> None:
        self.send((self.number, "nvmlDeviceGetHandleByIndex", {}))
        try:
            self.handle = self.pynvml.nvmlDeviceGetHandleByIndex(self.number)
        except self.pynvml.NVMLError as error:
            self.errors["Handle"] = error.value
        else:
            if pci := self.get("PciInfo"):
                self.found["address"] = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
            for field, call in (_PLAIN | _INVENTORY if inventory else _PLAIN).items():
                self.found[field] = self.get(*call)
            self.read_memory()
            self.read_power_and_modes()
            self.read_nvlinks()
            self.read_fabric()
            self.read_processes()
            if inventory:
                self.read_inventory()
        self.send((self.number, None, self.found | {"errors": self.errors, "complete": True}))

    def get(self, name: Any, *arguments: Any) -> Any:
        """None if the GPU, the driver or this pynvml does not offer it, or if it fails."""
        call = getattr(self.pynvml, f"nvmlDeviceGet{name}", None)
        if call is None or _GPU_IS_LOST in self.errors.values():
            return None
        self.send((self.number, f"nvmlDeviceGet{name}", self.found))
        self.found.clear()
        try:
            return call(self.handle, *arguments)
        except self.pynvml.NVMLError as error:
            self.note(name, error.value)
        except UnicodeDecodeError:  # a blank InfoROM gives bytes that are no text
            pass
        return None

    def note(self, name: str, code: int) -> None:
        if code not in _NOT_OFFERED:
            self.errors[name] = code

    def fields(self, ids: Sequence[int | tuple[int, int]]) -> list[Any]:
        values: list[Any] = []
        for field in self.get("FieldValues", ids) or ():
            if field.nvmlReturn:
                self.note("FieldValues", field.nvmlReturn)
                values.append(None)
            else:
                values.append(getattr(field.value, _UNION_MEMBERS[field.valueType]))
        return values or [None] * len(ids)

    def filled(self, name: str, struct_name: str) -> Any:
        """The struct that a call fills in. None if this pynvml lacks the struct, or as for `get`."""
        if not hasattr(self.pynvml, struct_name):
            return None
        struct = getattr(self.pynvml, struct_name)()
        return None if self.get(name, self.pynvml.byref(struct)) is None else struct

    def read_memory(self) -> None:
        if rows := self.get("RemappedRows"):
            names = ("rows_corrected", "rows_uncorrected", "remap_pending", "remap_failed")
            self.found.update(zip(names, rows, strict=True))
        if repairs := self.get("RepairStatus"):
            self.found["repair_pending"] = any(repairs)
        if sram := self.filled("SramEccErrorStatus", "c_nvmlEccSramErrorStatus_v1_t"):
            self.found["sram_exceeded"] = bool(sram.bThresholdExceeded)
        ids = (  # The ids of NVML's fields.
            _RETIRED_SINGLE,
            _RETIRED_DOUBLE,
            _MEMORY_TEMPERATURE,
            _RECOVERY_ACTION,
        )
        single, double, temperature, action = self.fields(ids)
        retired = None if single is None else single + (double or 0)
        self.found.update(retired_pages=retired, memory_temperature=temperature, recovery_action=action)

    def read_power_and_modes(self) -> None:
        reasons = self.get("CurrentClocksEventReasons")
        self.found["clock_reasons"] = self.get("CurrentClocksThrottleReasons") if reasons is None else reasons
        if (performance_state := self.get("PerformanceState")) is not None:
            self.found["power_saving"] = performance_state >= _FIRST_IDLE_STATE
        limits = {"power_limit": "EnforcedPowerLimit", "power_default": "PowerManagementDefaultLimit"}
        for field, call in limits.items():
            if milliwatts := self.get(call):
                self.found[field] = milliwatts / 1000
        for field, call in {"ecc_mode": "EccMode", "mig_mode": "MigMode"}.items():
            if current_and_pending := self.get(call):
                self.found[field] = bool(current_and_pending[0])

    def read_nvlinks(self) -> None:
        links = range(self.fields([_LINK_COUNT])[0] or _MAX_NVLINKS)
        states = self.fields([(_LINK_STATE, link) for link in links])
        if all(state is None for state in states):  # older GPUs and drivers lack the field
            states = [self.get("NvLinkState", link) for link in links]
        known = {link: bool(state) for link, state in enumerate(states) if state is not None}
        self.found["nvlinks"] = tuple(known.get(link, False) for link in range(max(known, default=-1) + 1))
        if known:
            self.found["nvlink_errors"] = (
                self.link_errors(_LINK_ERRORS, list(known))
                or self.link_errors(_NVLINK5_ERRORS, list(known))
                or self.link_error_counters([link for link, is_up in known.items() if is_up])
            )

    def link_errors(self, kinds: dict[str, int], links: list[int]) -> dict[str, int]:
        asked = [(kind, link) for kind in kinds for link in links]
        counts = self.fields([(kinds[kind], link) for kind, link in asked])
        totals: dict[str, int] = {}
        for (kind, _), count in zip(asked, counts, strict=True):
            if count is not None:
                totals[kind] = totals.get(kind, 0) + count
        return totals

    def link_error_counters(self, links: list[int]) -> dict[str, int]:
        totals: dict[str, int] = {}
        for kind, counter in _LINK_ERROR_COUNTERS.items():
            for link in links:
                count = self.get("NvLinkErrorCounter", link, counter)
                if count is None:
                    break
                totals[kind] = totals.get(kind, 0) + count
        return totals

    def read_fabric(self) -> None:
        for call, struct_name in _FABRIC_CALLS:
            if fabric := self.filled(call, struct_name):
                self.found.update(
                    fabric_state=fabric.state,
                    fabric_status=fabric.status,
                    fabric_health=getattr(fabric, "healthMask", None),
                    fabric_summary=getattr(fabric, "healthSummary", None),
                )
                return

    def read_processes(self) -> None:
        """Memory is read first: a process that starts in between must not leave its bytes unowned."""
        memory = self.get("MemoryInfo", self.pynvml.nvmlMemory_v2)  # it leaves out the driver's reserve
        compute = self.get("ComputeRunningProcesses")
        listed = [*(compute or ()), *(self.get("GraphicsRunningProcesses") or ())]
        self.found["pids"] = tuple(sorted({process.pid for process in listed}))
        owned = {process.pid: process.usedGpuMemory for process in listed}
        if memory and compute is not None and None not in owned.values():
            self.found["unowned_bytes"] = max(0, memory.used - sum(owned.values()))
        link_to_cpu = self.get("C2cModeInfoV")
        self.found["shares_host_memory"] = bool(link_to_cpu and link_to_cpu.isC2cEnabled)

    def read_inventory(self) -> None:
        if memory := self.get("MemoryInfo"):
            self.found["memory_bytes"] = memory.total
        if capability := self.get("CudaComputeCapability"):
            self.found["compute_capability"] = "{}.{}".format(*capability)
