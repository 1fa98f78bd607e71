"""The NVML calls for one GPU. Each is named to the parent before it is made."""

from __future__ import annotations

from slurm_gpucheck.system.child import Send
from slurm_gpucheck.vendors.nvidia import RACK_GPU_IDS

TYPE_CHECKING = False  # spares the import of typing
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence
    from typing import Any

# Invalid argument, not supported, no permission, not found, old driver, old struct, not ready.
_NOT_OFFERED = (2, 3, 4, 6, 13, 25, 27)
_GPU_IS_LOST = 15
_FIRST_IDLE_STATE = 8  # P8
_COOL = 50  # degrees; no card's limit is within 30 of this
_THERMAL_CLOCK_REASONS = 0x20 | 0x40  # by software, and by hardware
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
    "pcie_width": ("CurrPcieLinkWidth",),
    "compute_mode": ("ComputeMode",),
}
_THERMAL_LIMITS = {
    "slowdown_temperature": ("TemperatureThreshold", 1),
    "memory_temperature_limit": ("TemperatureThreshold", 2),
    "margin": ("MarginTemperature",),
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


class GpuReader:
    """`spares_cool_gpus`: the thermal limits take 5 ms, and are asked only of a GPU that may be near them."""

    def __init__(self, pynvml: Any, send: Send, number: int, spares_cool_gpus: bool) -> None:
        self.pynvml, self.send, self.number = pynvml, send, number
        self.spares_cool_gpus = spares_cool_gpus
        self.found: dict[str, Any] = {}
        self.errors: dict[str, int] = {}
        self.is_superchip = False  # it sits beside a Grace CPU, or in a rack

    def read(self, inventory: bool, skimmed_addresses: Collection[str]) -> None:
        self.send((self.number, "nvmlDeviceGetHandleByIndex", {}))
        try:
            self.handle = self.pynvml.nvmlDeviceGetHandleByIndex(self.number)
        except self.pynvml.NVMLError as error:
            self.errors["Handle"] = error.value
        else:
            is_skimmed = self.read_address() in skimmed_addresses
            self.found["skimmed"] = is_skimmed
            self.read_each(_PLAIN)
            self.read_memory()
            self.read_modes()
            links = self.read_nvlinks()
            self.read_fabric()
            self.read_processes()
            if not is_skimmed:
                self.read_slow_values(links)
            if inventory:
                self.read_inventory()
            if self.is_superchip:
                from slurm_gpucheck.vendors.nvidia import superchip_reader

                superchip_reader.read(self, len(links), is_skimmed)
        self.send((self.number, None, self.found | {"errors": self.errors, "complete": True}))

    def read_slow_values(self, links: dict[int, bool]) -> None:
        """Most of these wait for the GPU's firmware, for a millisecond or more each."""
        if rows := self.get("RemappedRows"):
            names = ("rows_corrected", "rows_uncorrected", "remap_pending", "remap_failed")
            self.found.update(zip(names, rows, strict=True))
        if current_and_pending := self.get("EccMode"):
            self.found["ecc_mode"] = bool(current_and_pending[0])
        self.found["pcie_replays"] = self.get("PcieReplayCounter")
        self.read_power_limits()
        self.read_heat()
        if links:
            self.read_nvlink_errors(links)

    def get(self, name: Any, *arguments: Any) -> Any:
        """None if the GPU, the driver or this pynvml does not offer it, or if it fails."""
        call = getattr(self.pynvml, f"nvmlDeviceGet{name}", None)
        if call is None or _GPU_IS_LOST in self.errors.values():
            return None
        self.send((self.number, f"nvmlDeviceGet{name}", self.found.copy()))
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

    def read_each(self, calls: dict[str, Any]) -> None:
        for field, call in calls.items():
            self.found[field] = self.get(*call)

    def read_address(self) -> str:
        pci = self.get("PciInfo")
        address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else ""
        self.found["address"] = address
        self.is_superchip = pci is not None and f"{pci.pciDeviceId >> 16:x}" in RACK_GPU_IDS
        return address

    def read_memory(self) -> None:
        if repairs := self.get("RepairStatus"):
            self.found["repair_pending"] = any(repairs)
        if sram := self.filled("SramEccErrorStatus", "c_nvmlEccSramErrorStatus_v1_t"):
            self.found["sram_exceeded"] = bool(sram.bThresholdExceeded)
        single, double, action = self.fields([_RETIRED_SINGLE, _RETIRED_DOUBLE, _RECOVERY_ACTION])
        retired = None if single is None else single + (double or 0)
        self.found.update(retired_pages=retired, recovery_action=action)

    def read_modes(self) -> None:
        if (performance_state := self.get("PerformanceState")) is not None:
            self.found["power_saving"] = performance_state >= _FIRST_IDLE_STATE
        if current_and_pending := self.get("MigMode"):
            self.found["mig_mode"] = bool(current_and_pending[0])

    def read_power_limits(self) -> None:
        limits = {"power_limit": "EnforcedPowerLimit", "power_default": "PowerManagementDefaultLimit"}
        for field, call in limits.items():
            if milliwatts := self.get(call):
                self.found[field] = milliwatts / 1000

    def read_heat(self) -> None:
        reasons = self.get("CurrentClocksEventReasons")
        if reasons is None:
            reasons = self.get("CurrentClocksThrottleReasons")
        self.found["clock_reasons"] = reasons
        core = self.get("Temperature", 0)
        [memory] = self.fields([_MEMORY_TEMPERATURE])
        self.found.update(temperature=core, memory_temperature=memory)
        is_cool = core is not None and max(core, memory or 0) < _COOL
        is_slowed_by_heat = (reasons or 0) & _THERMAL_CLOCK_REASONS
        if is_slowed_by_heat or not (is_cool and self.spares_cool_gpus):
            self.read_each(_THERMAL_LIMITS)

    def read_nvlinks(self) -> dict[int, bool]:
        """Whether each link that answers is up."""
        links = range(self.fields([_LINK_COUNT])[0] or _MAX_NVLINKS)
        states = self.fields([(_LINK_STATE, link) for link in links])
        if all(state is None for state in states):  # older GPUs and drivers lack the field
            states = [self.get("NvLinkState", link) for link in links]
        known = {link: bool(state) for link, state in enumerate(states) if state is not None}
        self.found["nvlinks"] = tuple(known.get(link, False) for link in range(max(known, default=-1) + 1))
        return known

    def read_nvlink_errors(self, links: dict[int, bool]) -> None:
        self.found["nvlink_errors"] = (
            self.link_errors(_LINK_ERRORS, list(links))
            or self.link_errors(_NVLINK5_ERRORS, list(links))
            or self.link_error_counters([link for link, is_up in links.items() if is_up])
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
                self.note_domain(fabric)
                return

    def note_domain(self, fabric: Any) -> None:
        """A board whose switches serve only its own GPUs has a cluster UUID of zeros."""
        start = type(fabric).clusterUuid.offset  # an older pynvml would cut the field at its first zero
        uuid = bytes(fabric)[start : start + 16]
        if any(uuid):
            groups = (uuid[:4], uuid[4:6], uuid[6:8], uuid[8:10], uuid[10:])
            self.found["domain"] = f"{'-'.join(group.hex() for group in groups)}.{fabric.cliqueId}"
            self.is_superchip = True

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
        if link_to_cpu and link_to_cpu.isC2cEnabled:
            self.found["shares_host_memory"] = self.is_superchip = True
        elif link_to_cpu:
            self.found["c2c_links"] = ()

    def read_inventory(self) -> None:
        self.read_each(_INVENTORY)
        if memory := self.get("MemoryInfo"):
            self.found["memory_bytes"] = memory.total
        if capability := self.get("CudaComputeCapability"):
            self.found["compute_capability"] = "{}.{}".format(*capability)
