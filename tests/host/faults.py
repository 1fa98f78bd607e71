"""A simulated host with a rule of each kind, and for each check the faults and look-alikes to plant in it."""

import os

NVME = "sys/class/nvme/nvme1"
PORT = "sys/class/infiniband/mlx5_0/ports/1"
MOUNTS = "/dev/nvme0n1p1 / ext4 rw 0 0\nnas:/home /home nfs4 {},vers=4.2 0 0"
MIRROR = "md0 : active raid1 nvme1n1p1[1] nvme0n1p1[0]"
LUSTRE = "Lustre: lfs-OST0003-osc-ffff9a: Connection "
RULES = """
[[host.mount]]
path = "/home"
type = ["nfs*"]
source = ["nas:/home"]
options = ["/(^|,)vers=4/"]
access = "rw"
[[host.file]]
path = "/etc/site.conf"
tests = ["file", "not-empty"]
lines = ["cluster=*", "!/^maintenance/"]
[[host.daemon]]
name = "sshd"
user = "root"
[[host.daemon]]
name = "miner"
running = false
[[host.cpu]]
sockets = 2
cores = 4
threads = 8
[[host.memory]]
min_total = "2T"
tolerance = "3%"
min_free = "1G"
min_free_when_idle = "60%"
[[host.memory]]
of = "swap"
max_total = "0"
[[host.dimm]]
[[host.load]]
minutes = 5
per_core = 2
[[host.interface]]
name = "eth9"
[[host.interface]]
name = "ipoib*"
up = false
[[host.port]]
name = "mlx5_0:1"
rate_gbits = 400
[[host.nvme]]
count = 2
[[host.unit]]
name = "munge"
[[host.dmi]]
line = "BIOS Information: Version: 2.11.0"
"""


def cpuinfo(threads):
    return "\n".join(f"processor\t: {n}\nphysical id\t: {n % 2}\ncpu cores\t: 2\n" for n in range(threads))


def meminfo(total=2_113_000_000, available=2_000_000_000, swap=0):
    return f"MemTotal: {total} kB\nMemFree: 9 kB\nMemAvailable: {available} kB\nSwapTotal: {swap} kB"


def program(node, name, script):
    """A stand-in for an outside program. `node.check` finds it through `on_path`."""
    (node.folder / "bin").mkdir(exist_ok=True)
    (node.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (node.folder / "bin" / name).chmod(0o755)


def printing(node, name, **by_argument):
    """A program that prints one of these texts, chosen by its first argument."""
    for argument, text in by_argument.items():
        (node.folder / f"{name}-{argument}").write_text(text)
    program(node, name, f'cat "{node.folder}/{name}-$1" 2>/dev/null || cat "{node.folder}/{name}-any"')


def on_path(node):
    return {"PATH": f"{node.folder}/bin:{os.environ['PATH']}"}


def findings(node, phase="periodic"):
    report = node.check(phase, **on_path(node))
    return [(f["check"], f"{f['status']} {f['action']}", f["message"]) for f in report["findings"]]


def make_healthy(node):
    node.node.process(900, "sshd")
    node.node.nic(0, "InfiniBand", "400 Gb/sec (4X NDR)")
    for number in (0, 1):
        drive = {"state": "live", "address": f"0000:c{number}:00.0", "serial": f"S{number}"}
        node.node.put(f"sys/class/nvme/nvme{number}", **drive, transport="pcie", model="SAMSUNG")
    files = {
        "proc/mounts": MOUNTS.format("rw"),
        "proc/cpuinfo": cpuinfo(8),
        "proc/meminfo": meminfo(),
        "proc/loadavg": "20.00 7.99 1.00 1/900 77",
        "proc/900/cmdline": "sshd: /usr/sbin/sshd -D [listener] 0 of 10-100 startups",
        "etc/site.conf": "  cluster=a\n# maintenance",
        "home/user/file": "",
        "sys/class/net/eth9/operstate": "up",
        "sys/class/net/ipoib0/operstate": "up",
        "sys/class/net/ipoib1/operstate": "down",
    }
    node.change(files=files)
    printing(node, "systemctl", any="active\n")
    printing(node, "dmidecode", any=dmi("2.11.0"))
    printing(node, "nvme", any=smart())
    printing(node, "ipmitool", sdr="Fan1 | 30h | ok | 7.1 | 5040 RPM\n", sel=event(1, "Uncorrectable ECC"))
    node.configure(
        "debounce = 1\n[checks.port-state]\nmode = 'off'\n[checks.port-rate]\nmode = 'off'\n" + RULES
    )


def dmi(version):
    return f"# dmidecode 3.4\n\nHandle 0x0000, DMI type 0, 26 bytes\nBIOS Information\n\tVersion: {version}\n"


def smart(warning="0", used=3, spare=100, errors="1,200"):
    rows = {
        "critical_warning": warning,
        "available_spare": f"{spare}%",
        "available_spare_threshold": "10%",
        "percentage_used": f"{used}%",
        "media_errors": errors,
    }
    return "".join(f"{name:30}: {value}\n" for name, value in rows.items())


def event(number, text, direction="Asserted"):
    return f"{number:4x} | 03/06/2021 | 06:44:{number:02} | Memory #0x02 | {text} | {direction}\n"


def files(**changes):
    return lambda node: node.change(files={name.replace("__", "/"): v for name, v in changes.items()})


def file(name, content):
    return lambda node: node.change(files={name: content})


def removed(pattern):
    return lambda node: node.change(remove=[pattern])


def logged(*lines):
    return lambda node: node.log(*lines)


def says(name, **texts):
    return lambda node: printing(node, name, **texts)


def both(*plants):
    return lambda node: [plant(node) for plant in plants]


def started(name, uid=0):
    return both(lambda node: node.node.process(950, name, uid), files())


def bmc_logs(text, direction="Asserted"):
    return says("ipmitool", sel=event(1, "Uncorrectable ECC") + event(2, text, direction))


def dcgm(word, text):
    system = f'{{"PCIe system": {{"value": "{word}", "overflow": ["{text}"]}}}}'
    body = (
        f'"GPU": {{"children": {{"0": {{"children": {system}}}}}}}, "Overall Health": {{"value": "{word}"}}'
    )
    return both(started("nv-hostengine"), says("dcgmi", health=f'{{"body": {{{body}}}}}'))


def io_error(device, operation="0x0:(READ)"):
    return logged(f"I/O error, dev {device}, sector 2048 op {operation} flags 0x0 phys_seg 1 prio class 2")


# The check, its verdict, words of its message, and the fault.
FAULTS = [
    ("mounts", "fail recheck", "/home is mounted read-only", file("proc/mounts", MOUNTS.format("ro"))),
    ("mounts", "fail recheck", "/home is not mounted", file("proc/mounts", "a /home autofs rw 0 0")),
    ("mounts", "fail recheck", "source old:/home", file("proc/mounts", "old:/home /home nfs rw,vers=4 0 0")),
    ("host-file", "fail recheck", "is missing", removed("etc/site.conf")),
    ("host-file", "fail recheck", "like /^maintenance/", file("etc/site.conf", "cluster=a\nmaintenance")),
    (
        "host-daemon",
        "fail recheck",
        "sshd is not running",
        both(removed("proc/900/*"), started("sshd", 1001)),
    ),
    ("host-daemon", "fail recheck", "miner must not be running", started("miner", 1001)),
    ("host-cpus", "fail config", "7 threads, expected 8", file("proc/cpuinfo", cpuinfo(7))),
    ("memory-size", "fail inspect", "1.905 TiB of memory", file("proc/meminfo", meminfo(2_045_000_000))),
    ("memory-size", "fail config", "of swap", file("proc/meminfo", meminfo(swap=1000))),
    ("memory-idle", "fail recheck", "no job running", file("proc/meminfo", meminfo(available=10**9))),
    ("dimm-errors", "fail inspect", "10 in 24 h", file("sys/devices/system/edac/mc/mc0/ce_count", 10)),
    ("host-load", "fail recheck", "5 min is 8, limit 8", file("proc/loadavg", "1.00 8.00 1.00 1/9 7")),
    ("host-interface", "fail recheck", "eth9 is down", file("sys/class/net/eth9/operstate", "down")),
    ("host-interface", "fail recheck", "is missing", removed("sys/class/net/ipoib*")),
    ("host-interface", "warn recheck", "was up earlier", file("sys/class/net/ipoib0/operstate", "down")),
    ("host-port", "fail inspect", "200 Gb/s, expected 400", file(f"{PORT}/rate", "200 Gb/sec (2X NDR)")),
    ("host-port", "fail recheck", "mlx5_0 is not active", file(f"{PORT}/state", "2: INIT")),
    ("host-unit", "fail recheck", "munge is failed", says("systemctl", any="failed\n")),
    ("host-dmi", "fail config", "Version: 2.1.0, expected 2.11.0", says("dmidecode", any=dmi("2.1.0"))),
    ("nvme-drive", "fail inspect", "nvme1 drive is dead", file(f"{NVME}/state", "dead")),
    ("nvme-drive", "fail inspect", "nvme1 drive has gone (0000:c1:00.0)", removed(f"{NVME}/*")),
    ("nvme-drive", "warn inspect", "dead", both(file(f"{NVME}/state", "dead"), file("proc/mdstat", MIRROR))),
    ("nvme-smart", "fail inspect", "too few spare", says("nvme", any=smart("0x1", spare=4))),
    ("nvme-smart", "fail inspect", "no longer reliable", says("nvme", any=smart("0x4"))),
    ("nvme-smart", "fail inspect", "write cache", says("nvme", any='{"critical_warning":16}')),
    ("nvme-smart", "fail inspect", "10 new media errors", says("nvme", any=smart(errors="1,210"))),
    ("nvme-smart", "warn inspect", "temperature", says("nvme", any=smart("0x2"))),
    ("bmc-sensors", "fail inspect", "Fan1 is critical", says("ipmitool", sdr="Fan1 | 30h | lcr | 7 | 0 RPM")),
    ("bmc-sensors", "warn inspect", "PSU2", says("ipmitool", sdr="PSU2 Voltage | 0 Volts | cr")),
    ("bmc-sensors", "warn inspect", "Lost", says("ipmitool", sdr="Fans | 7h | ok | 7.1 | Redundancy Lost")),
    ("bmc-sensors", "unknown none", "Get SDR", says("ipmitool", sdr="Get SDR 0001 command failed")),
    ("bmc-log", "fail inspect", "logged Uncorrectable ECC", bmc_logs("Uncorrectable ECC")),
    ("bmc-log", "fail inspect", "IERR", says("ipmitool", sel=event(1, "IERR"))),  # cleared meanwhile
    ("bmc-log", "unknown none", "Get SEL", says("ipmitool", sel=event(0, "IERR") + "Get SEL Entry failed")),
    ("bmc-log", "warn inspect", "limit reached", bmc_logs("Correctable ECC logging limit reached")),
    ("dcgm-health", "fail recheck", "GPU 0 PCIe system: Replays", dcgm("Failure", "Replays")),
    ("dcgm-health", "warn none", "link 3", dcgm("Failure", "GPU 0's NvLink link 3 is currently down")),
    ("disk", "fail inspect", "nvme1n1 had an I/O error", io_error("nvme1n1")),
    ("disk", "warn none", "I/O error", both(file("proc/mdstat", MIRROR), io_error("nvme1n1"))),
    (
        "file-system",
        "fail inspect",
        "damaged",
        logged("EXT4-fs error (device sda1): ext4_lookup:1785: inode"),
    ),
    ("file-server", "warn none", "nas file server", logged("nfs: server nas not responding, still trying")),
    (
        "file-server",
        "warn none",
        "lfs-OST0003",
        logged(LUSTRE + "to lfs-OST0003 (at 10.0.0.4@o2ib) was lost"),
    ),
    ("file-server", "fail reboot", "LBUG", logged("LustreError: 8:0:(osc_cache.c:90:osc_wait()) LBUG")),
    ("kernel-stall", "warn none", "blocked", logged("INFO: task a:7 blocked for more than 120 seconds.")),
    (
        "kernel-stall",
        "fail reboot",
        "5 times",
        logged(*["rcu: INFO: rcu_sched self-detected stall on CPU"] * 5),
    ),
    (
        "machine-check",
        "warn none",
        "10 times",
        logged(*["mce: [Hardware Error]: Machine check events logged"] * 10),
    ),
    ("host-memory", "fail inspect", "uncorrected", logged("EDAC MC0: 1 UE memory read error on DIMM_A1")),
    (
        "out-of-memory",
        "warn none",
        "ran out",
        logged("Out of memory: Killed process 77 (python) total-vm:9kB"),
    ),
]

# These are planted together.
LOOK_ALIKES = [
    io_error("loop3"),
    io_error("sr0"),
    io_error("sda", "0x3:(DISCARD)"),
    both(file("sys/block/sdb/removable", 1), io_error("sdb")),
    both(files(sys__block__sdc__holders__dm0="", sys__block__dm0__dm__uuid="mpath-36"), io_error("sdc")),
    logged("EXT4-fs error (device loop1): ext4_lookup:1785: inode"),
    logged("nfs: server nas not responding, still trying", "nfs: server nas OK"),
    logged(LUSTRE + "to lfs-OST0003 (at 10.0.0.4@o2ib) was lost", LUSTRE + "restored to 10.0.0.4@o2ib"),
    logged("LustreError: 11-0: lfs-MDT0000-mdc-ffff9a: operation ldlm_enqueue failed: rc = -2"),
    logged("Memory cgroup out of memory: Killed process 77 (python) total-vm:9kB"),
    logged("mce: [Hardware Error]: Machine check events logged", "EDAC MC0: 1 CE memory read error"),
    file("sys/devices/system/edac/mc/mc0/ce_count", 9),
    file(f"{NVME}/state", "resetting"),
    files(sys__class__nvme__nvme7__state="dead", sys__class__nvme__nvme7__transport="tcp"),
    files(
        sys__class__nvme__nvme8__state="deleting", sys__class__nvme__nvme8__model="Amazon Elastic Block Store"
    ),
    says("nvme", any=smart("0x4", used=100)),
    says("ipmitool", sdr="Fan2 | 31h | ns | 7.1 | No Reading"),
    bmc_logs("Thermal Trip", "Deasserted"),
    dcgm("Healthy", ""),
    file("proc/meminfo", meminfo(2_090_000_000)),
]

# These need a real kernel, or more than one change, and have tests of their own.
ELSEWHERE = """free-space shared-memory memory-free stuck-process host-socket host-user-process host-kswapd
host-clock"""
HOST_CHECKS = {fault[0] for fault in FAULTS} | set(ELSEWHERE.split())
