"""A simulated node with eight AMD Instinct GPUs, as the files of amdgpu and KFD under a root folder."""

import struct
from collections.abc import Sequence

from slurm_gpucheck.demo.simulated.nodes import Content, Node, cpu_only

ADDRESSES = tuple(f"0000:{bus:02x}:00.0" for bus in (0x05, 0x26, 0x46, 0x65, 0x85, 0xA6, 0xC6, 0xE5))
KFD = "sys/class/kfd/kfd"
NOT_GIVEN = 0xFFFF
IDLE_BYTES = 297_771_008
_CPUS = 2  # KFD numbers them first
_MOST_DRM_DEVICES = 63
_BLOCKS = ("gfx", "sdma", "mmhub", "xgmi_wafl")
_PARTS = {"SPX": 1, "DPX": 2, "QPX": 4, "CPX": 8}
_EVENTS = ("Fatal Error", "Poison Creation", "Poison Consumption")


def folder(gpu: int) -> str:
    return f"sys/bus/pci/devices/{ADDRESSES[gpu]}"


def gpu_id(gpu: int, part: int = 0) -> int:
    return 20_000 + 1000 * gpu + part


def unique_id(gpu: int) -> int:
    return 0x0B93_8A01_0274_C600 + gpu


def event_state(counts: Sequence[int] = (0, 0, 0)) -> str:
    lines = (f"{name}: count:{count}, last_seqno:0" for name, count in zip(_EVENTS, counts, strict=True))
    return "\n".join(["current seqno: 0", *lines])


def metrics(
    *,
    revision: int = 7,
    temperatures: Sequence[int] = (43, 38),
    ticks: Sequence[int] = (1_000_000, 0, 0, 0, 0, 0),
    pcie: Sequence[int] = (16, 320),
    xgmi: Sequence[int] = (16, 32),
    pcie_errors: Sequence[int] = (0, 0, 0),
    links: Sequence[int] = (NOT_GIVEN, 1, 1, 1, 1, 1, 1, 1),
) -> bytes:
    """`gpu_metrics` in revisions 1.5 to 1.8, field by field as the driver declares it."""
    size = {5: 360, 6: 1664}.get(revision, 2208)
    fields: list[tuple[str, Sequence[int]]] = [("HBB", (size, 1, revision))]
    fields.append(("6H", (*temperatures, 40, 134, 0, 0)))  # then regulators, watts and two activities
    if revision == 5:
        fields += [("36H", [0] * 36), ("2Q", (0, 0)), ("I", (0,))]  # video engines, energy, time, throttling
    else:
        fields += [("2Q", (0, 0)) if revision == 6 else ("3Q", (5325, 0, 0)), ("6I", ticks)]
    fields += [("I", (0,)), ("4H", (*pcie, *xgmi)), ("2I2Q", (0, 0, 0, 0)), ("3Q", pcie_errors)]
    fields.append(("2I16Q", [0] * 18))  # NAKs, and the data that each xGMI link has moved
    if revision >= 7:
        fields.append(("8H", links))
    layout = "".join(code for code, _ in fields)  # with the alignment of C
    return struct.pack(layout, *(value for _, values in fields for value in values)).ljust(size, b"\xff")


def instinct(modes: Sequence[str] = ("SPX",) * 8, device_id: int = 0x74A1) -> Node:
    """`modes` has each GPU's compute partition mode."""
    node = cpu_only()
    node.put("sys/module/amdgpu", version="6.12.12")
    node.put("sys/module/amdgpu/parameters", bad_page_threshold=-1)
    for cpu in range(_CPUS):
        node.put(f"{KFD}/topology/nodes/{cpu}", properties="cpu_cores_count 96\nsimd_count 0", gpu_id=0)
    devices = [(gpu, part) for gpu, mode in enumerate(modes) for part in range(_PARTS[mode])]
    for number, (gpu, part) in enumerate(devices[:_MOST_DRM_DEVICES], _CPUS):
        properties = {
            "simd_count": 1216 // _PARTS[modes[gpu]],
            "simd_per_cu": 4,
            "device_id": device_id,
            "location_id": int(ADDRESSES[gpu][5:7], 16) << 8 | part,
            "domain": 0,
            "drm_render_minor": 128 + 8 * gpu + part,
            "unique_id": unique_id(gpu),
        }
        text = "\n".join(f"{key} {value}" for key, value in properties.items())
        node.put(f"{KFD}/topology/nodes/{number}", properties=text, gpu_id=gpu_id(gpu, part))
    for gpu, mode in enumerate(modes):
        _add_gpu(node, gpu, mode, device_id)
    return node


def _add_gpu(node: Node, gpu: int, mode: str, device_id: int) -> None:
    node.pci(ADDRESSES[gpu], "0x1002", hex(device_id), "0x120000")
    node.pci(f"0000:{int(ADDRESSES[gpu][5:7], 16) - 1:02x}:00.0", "0x1002", "0x1501", "0x060400")
    node.links[f"{folder(gpu)}/driver"] = "sys/bus/pci/drivers/amdgpu"
    files: dict[str, Content] = {
        "unique_id": f"{unique_id(gpu):016x}",
        "serial_number": f"69240000000{gpu}",
        "product_name": "AMD Instinct MI300X OAM",
        "product_number": "102-G30211-00",
        "vbios_version": "113-M3000100-102",
        "mem_info_vram_total": 206_141_652_992,
        "mem_info_vram_used": IDLE_BYTES,
        "gpu_busy_percent": 0,
        "pcie_replay_count": 0,
        "current_compute_partition": mode,
        "current_memory_partition": "NPS1",
        "gpu_metrics": metrics(),
        "xgmi_hive_info/xgmi_hive_id": 11_111_111_111_111_111_111,
        "xgmi_num_links": " ".join("00" if peer == gpu else "01" for peer in range(8)),
        f"drm/renderD{128 + 8 * gpu}/dev": f"226:{128 + 8 * gpu}",
        "ras/umc_err_count": "ue: 0\nce: 0\nde: 0",
        "ras/features": "feature mask: 0x8f",
        "ras/event_state": event_state(),
        "ras/gpu_vram_bad_pages": b"",
    }
    files |= {f"ras/{block}_err_count": "ue: 0\nce: 0" for block in _BLOCKS}
    node.put(folder(gpu), **files)
    node.put(
        f"{folder(gpu)}/hwmon/hwmon{gpu + 2}",
        temp2_input=43_000,
        temp2_crit=100_000,
        temp3_input=38_000,
        temp3_crit=105_000,
        power1_input=134_000_000,
        power1_cap=750_000_000,
        power1_cap_default=750_000_000,
        freq1_input=146_000_000,
    )
