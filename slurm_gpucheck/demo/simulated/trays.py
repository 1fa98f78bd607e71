"""Simulated trays of NVL72 racks, with the figures of two captures of nvidia-smi in NVIDIA/k8s-test-infra.

The C2C links, the NUMA nodes and the addresses of all GPUs but the first are not in those captures.
"""

from collections.abc import Sequence

from slurm_gpucheck.demo.simulated.nodes import H100, Node, Value, host

NVLINKS, C2C_LINKS = 18, 5
_MIB = 1 << 20
_HOST_KIB_PER_CPU = 490_000_000
_GPU_NUMA_NODES, _NUMA_NODES = (2, 10, 18, 26), 34
_NO_BIT_ERRORS = 0xFFF  # 15e-255
_NVLINK5_COUNTERS = "malformed overrun receive integrity recovered unrecovered recoveries effective symbol"
GB200: dict[str, Value] = H100 | {
    "name": "NVIDIA GB200",
    "pci_device_id": 0x294110DE,
    "architecture": 10,
    "cc_major": 10,
    "vbios": "97.00.B9.00.69",
    "inforom": "G548.0201.00.06",
    "part": "900-2G548-A801-000",
    "memory_total": 189_471 * _MIB,
    "virtualization": 1,
    "power": 165_930,
    "power_limit": 1_200_000,
    "power_default": 1_200_000,
    "temperature0": 27,
    "memory_temperature": 27,
    "margin": 60,
    "temperature_limit0": -5,
    "temperature_limit1": -2,
    "temperature_limit2": 0,
    "temperature_limit3": 0,
    "clock0": 120,
    "clock1": 120,
    "clock2": 3996,
    "clock_max0": 2062,
    "clock_max1": 2062,
    "clock_max2": 3996,
    "fabric_state": 3,
    "fabric_health": 0x0AA,
    "fabric_summary": 1,
    "cluster_uuid": "00000001000000000000000000000001",
    "clique": 2,
    "chassis": "1820000000001",
    "slot": 14,
    "tray": 4,
    "c2c": 1,
    "c2c_count": C2C_LINKS,
}
GB300: dict[str, Value] = GB200 | {
    "name": "NVIDIA GB300",
    "pci_device_id": 0x31C210DE,
    "cc_minor": 3,
    "vbios": "97.10.4A.00.1A",
    "inforom": "G548.0301.00.03",
    "part": "900-2G548-0081-000",
    "memory_total": 284_208 * _MIB,
    "virtualization": 0,
    "power": 180_360,
    "power_limit": 1_400_000,
    "power_default": 1_400_000,
    "pcie_gen": 6,
    "pcie_gen_max": 6,
    "temperature0": 38,
    "memory_temperature": 38,
    "margin": 49,
    "clock_max0": 2070,
    "clock_max1": 2070,
    "fabric_health": 0x1AA,
    "clique": 32766,
    "slot": 25,
    "tray": 15,
}


def gb200() -> Node:
    """As in a cloud, which numbers the buses anew."""
    return _tray(GB200, ["0000:29:00.0", "0000:3f:00.0", "0000:9c:00.0", "0000:b2:00.0"])


def gb300() -> Node:
    """On bare metal, all four GPUs have one bus number."""
    return _tray(GB300, [f"{domain}:06:00.0" for domain in ("0008", "0009", "0018", "0019")])


def _tray(model: dict[str, Value], addresses: Sequence[str]) -> Node:
    """Two GPUs share each module and its serial. There is no NVSwitch and no fabric manager."""
    node = host()
    for index, address in enumerate(addresses):
        node.gpu(index, model, 0, address=address)
        own: dict[str, Value] = {"serial": f"165000000000{1 + index // 2}", "module": 1 + index}
        answers = own | {"numa_node": _GPU_NUMA_NODES[index]} | _links()
        node.nvml |= {f"{index}.{name}": value for name, value in answers.items()}
    for number in range(4):
        node.nic(number, "InfiniBand", "400 Gb/sec (4X NDR)")
    _add_grace(node, int(model["memory_total"]) // 1024)
    return node


def _links() -> dict[str, Value]:
    answers: dict[str, Value] = {"nvlink_count": NVLINKS}
    for link in range(NVLINKS):
        answers[f"nvlink{link}"] = 1
        answers |= {f"nvlink_{kind}{link}": 0 for kind in _NVLINK5_COUNTERS.split()}
        answers |= {f"nvlink_{kind}_rate{link}": _NO_BIT_ERRORS for kind in ("effective", "symbol")}
    for link in range(C2C_LINKS):
        answers[f"c2c_link{link}"] = 1
        answers |= {f"c2c_{kind}{link}": 0 for kind in ("power", "crc", "replay", "repeated_replay")}
    return answers


def _add_grace(node: Node, gpu_kib: int) -> None:
    """aarch64 with 64 KiB pages. Each GPU's memory is a NUMA node with no CPU, and counts in MemTotal."""
    sizes = dict.fromkeys((0, 1), _HOST_KIB_PER_CPU) | dict.fromkeys(_GPU_NUMA_NODES, gpu_kib)
    for number in range(_NUMA_NODES):
        size = sizes.get(number, 0)
        rows = {"MemTotal": size, "MemFree": size * 49 // 50, "FilePages": 0, "AnonPages": 0}
        meminfo = "\n".join(f"Node {number} {name}: {kib:>12} kB" for name, kib in rows.items())
        node.put(f"sys/devices/system/node/node{number}", meminfo=meminfo)
    node.put("sys/devices/system/node", has_cpu="0-1", has_memory=",".join(map(str, sizes)))
    total = sum(sizes.values())
    free = total * 49 // 50
    node.put(
        "proc",
        meminfo=f"MemTotal: {total} kB\nMemFree: {free} kB\nMemAvailable: {free} kB\nHugepagesize: 524288 kB",
        cpuinfo="\n".join(f"processor\t: {cpu}\nCPU implementer\t: 0x41\n" for cpu in range(144)),
    )
    node.put("proc/sys/kernel", osrelease="6.8.0-1032-nvidia-64k")
    banner = "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  580.178.04  Release Build"
    node.put("proc/driver/nvidia", version=banner)
