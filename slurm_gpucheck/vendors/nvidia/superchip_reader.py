"""The NVML calls for a GPU that sits beside a Grace CPU: its C2C links, NVLink 5 and its place in a rack.

They run in the reader's child, and no other GPU loads this module. Source of the ids: nvml.h.
"""

from __future__ import annotations

TYPE_CHECKING = False  # spares the import of typing
if TYPE_CHECKING:
    from slurm_gpucheck.vendors.nvidia.gpu_reader import GpuReader

_C2C_LINK_COUNT, _C2C_LINK_STATUS, _C2C_POWER_STATE = 170, 171, 234
_C2C_LOW_POWER = 1
_C2C_ERRORS = {"c2c_crc": 231, "c2c_replay": 232, "c2c_repeated_replay": 233}
_NVLINK5_ERRORS = {
    "malformed": 206,
    "overrun": 207,
    "receive": 208,
    "integrity": 211,
    "recovered": 213,
    "failed_recovery": 214,
    "symbol": 221,
}
_NVLINK5_ERROR_RATES = {"effective": 220, "symbol": 222}
_MOST_LINKS = 64  # a count above this is no count


def read(gpu: GpuReader, nvlink_count: int, is_skimmed: bool) -> None:
    c2c_count = _read_c2c_links(gpu)
    memory_node = gpu.get("NumaNodeId")
    gpu.found["memory_node"] = memory_node
    if not is_skimmed:
        _read_errors(gpu, nvlink_count, c2c_count)
        _read_place(gpu)  # a hook's reading may be the only evidence that a bundle has


def _read_errors(gpu: GpuReader, nvlink_count: int, c2c_count: int) -> None:
    """Counters whose names start with `nvlink_` are forgiven at a GPU reset."""
    counters, rates, worst_links = {}, {}, {}
    by_kind = _by_link(gpu, _NVLINK5_ERRORS, nvlink_count) | _by_link(gpu, _C2C_ERRORS, c2c_count)
    for kind, counts in by_kind.items():
        counters[f"nvlink_{kind}"] = sum(counts.values())
        if any(counts.values()):
            worst_links[kind] = max(counts, key=counts.__getitem__)
    for kind, codes in _by_link(gpu, _NVLINK5_ERROR_RATES, nvlink_count).items():
        rates[kind], worst_links[f"{kind}_rate"] = max((_rate(code), link) for link, code in codes.items())
    gpu.found.update(counters=counters, bit_error_rates=rates, worst_links=worst_links)


def _read_c2c_links(gpu: GpuReader) -> int:
    """Returns how many there are. One that saves power counts as up."""
    count = min(gpu.fields([_C2C_LINK_COUNT])[0] or 0, _MOST_LINKS)
    states = _by_link(gpu, {"status": _C2C_LINK_STATUS, "power": _C2C_POWER_STATE}, count)
    if "status" in states:
        asleep = [link for link, state in states.get("power", {}).items() if state == _C2C_LOW_POWER]
        up = tuple(bool(states["status"].get(link)) or link in asleep for link in range(count))
        gpu.found["c2c_links"] = up
    return count


def _by_link(gpu: GpuReader, kinds: dict[str, int], link_count: int) -> dict[str, dict[int, int]]:
    """The kinds that the driver offers, in one call."""
    asked = [(kind, link) for kind in kinds for link in range(link_count)]
    values = gpu.fields([(kinds[kind], link) for kind, link in asked]) if asked else []
    found: dict[str, dict[int, int]] = {}
    for (kind, link), value in zip(asked, values, strict=True):
        if value is not None:
            found.setdefault(kind, {})[link] = int(value)
    return found


def _rate(code: int) -> float:
    """NVML packs a bit error rate as a mantissa of four bits above a negative exponent of eight."""
    return float(f"{code >> 8 & 0xF}e-{code & 0xFF}")


def _read_place(gpu: GpuReader) -> None:
    """pynvml would decode each of these bytes as text, so they are taken from the struct itself."""
    if platform := gpu.filled("PlatformInfo", "c_nvmlPlatformInfo_v2_t"):
        raw, layout = bytes(platform), type(platform)
        chassis = raw[layout.chassisSerialNumber.offset : layout.slotNumber.offset]
        gpu.found["place"] = {
            "chassis": chassis.partition(b"\0")[0].decode("ascii", "replace"),
            "slot": str(raw[layout.slotNumber.offset]),
            "tray": str(raw[layout.trayIndex.offset]),
            "module": str(raw[layout.moduleId.offset]),
        }
