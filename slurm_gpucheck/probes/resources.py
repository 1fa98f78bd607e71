"""CPUs, memory, load, links, and processes that are stuck in the kernel."""

from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted

_KERNEL_THREAD = 0x00200000  # in a process's flags; some sleep in state D by design


def memory() -> dict[str, int]:
    rows = [line.split() for line in (sysfs.text(rooted("/proc/meminfo")) or "").splitlines()]
    kept = (
        "MemTotal",
        "MemFree",
        "MemAvailable",
        "Buffers",
        "Cached",
        "Shmem",
        "SwapTotal",
        "SwapFree",
        "Hugetlb",
    )
    sizes = {row[0].removesuffix(":"): row[1] for row in rows if len(row) > 1}
    return {name: int(sizes[name]) * 1024 for name in kept if sizes.get(name, "").isdecimal()}


def load() -> tuple[float, ...]:
    return tuple(map(float, (sysfs.text(rooted("/proc/loadavg")) or "").split()[:3]))


def online_cpus() -> str:
    return sysfs.text(rooted("/sys/devices/system/cpu/online")) or ""


def cpus() -> dict[str, int]:
    """/proc/cpuinfo takes milliseconds on a large node."""
    threads, socket = 0, ""
    cores: dict[str, int] = {}
    with open(rooted("/proc/cpuinfo"), errors="replace") as file:
        for line in file:
            if line.startswith("processor"):
                threads += 1
            elif line.startswith("physical id"):
                socket = line.partition(":")[2].strip()
                cores.setdefault(socket, 0)
            elif line.startswith("cpu cores") and socket:
                cores[socket] = int(line.partition(":")[2])
    return {"sockets": len(cores) or threads, "cores": sum(cores.values()) or threads, "threads": threads}


def interfaces() -> list[str]:
    in_sysfs = [name for name in sysfs.names(rooted("/sys/class/net")) if name != "bonding_masters"]
    try:
        with open(rooted("/proc/net/dev"), errors="replace") as file:  # it follows the network namespace
            return [line.partition(":")[0].strip() for line in file if ":" in line]
    except FileNotFoundError:
        return in_sysfs


def is_link_up(interface: str) -> bool:
    folder = rooted(f"/sys/class/net/{interface}")
    state = sysfs.text(f"{folder}/operstate")
    return state == "up" or (state == "unknown" and sysfs.number(f"{folder}/carrier") == 1)


def port_rates() -> dict[str, float]:
    """A NIC with wedged firmware blocks this."""
    rates, devices = {}, rooted("/sys/class/infiniband")
    for device in sysfs.names(devices):
        for number in sysfs.names(f"{devices}/{device}/ports"):
            folder = f"{devices}/{device}/ports/{number}"
            is_active = "ACTIVE" in (sysfs.text(f"{folder}/state") or "")
            is_linked = "LinkUp" in (sysfs.text(f"{folder}/phys_state") or "LinkUp")
            rate = sysfs.leading_number(f"{folder}/rate") or float("inf")
            rates[f"{device}:{number}"] = rate if is_active and is_linked else 0.0
    return rates


def identity_of(pid: int) -> str:
    """A live process's name and users, or nothing. Unlike its command line, these never block."""
    status = sysfs.text(rooted(f"/proc/{pid}/status")) or ""
    if "\nState:\tZ" in status:
        return ""
    return " ".join(line for line in status.splitlines() if line.startswith(("Name:", "Uid:")))


def waiting_processes() -> dict[str, str]:
    """Each process in state D, with a mark that stays the same for as long as it does not run."""
    found = {}
    for pid in filter(str.isdecimal, sysfs.names(rooted("/proc"))):
        head, _, rest = (sysfs.text(rooted(f"/proc/{pid}/stat")) or "").rpartition(") ")
        fields = rest.split()
        if len(fields) > 19 and fields[0] == "D" and not int(fields[6]) & _KERNEL_THREAD:
            switches = (sysfs.text(rooted(f"/proc/{pid}/status")) or "").partition("\nvoluntary_ctxt")[2]
            found[f"{head})"] = " ".join([fields[19], *filter(str.isdecimal, switches.split())])
    return found
