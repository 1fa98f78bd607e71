"""Kernel messages about the host: PCIe, NICs, disks, memory and the kernel itself."""

import re
from collections.abc import Iterable

from slurm_gpucheck.model.snapshot import KernelEvent
from slurm_gpucheck.probes import nvme
from slurm_gpucheck.probes.kmsg import ADDRESS, LogShape
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted

_AER_SEVERITY = r"Uncorrect\w+ \((?P<variant>Fatal|Non-Fatal)\)"
_NIC_FAULTS = (
    r"health compromised|unrecoverable|firmware internal error|Fatal error \d+ detected"
    r"|health recovery failed|timeout\. Will cause a leak|cmd_exec timeout|health poll failed"
    r"|(?P<variant>High [Tt]emperature|insufficient power)"
)
_MLX5_WARNING_SEVERITY = 4  # as in syslog, a higher number is milder
# Users' own images are mounted from these, so their errors say nothing of the node.
_REAL_DEVICE = r"(?P<device>(?!loop|nbd|ublk|ram|zram)[\w.-]+)"
_OOPS = r"(?:Oops: |Internal error: Oops|general protection fault|invalid opcode: |double fault: )"
_OTHER_TRACE = r"WARNING: |watchdog: |NMI |INFO: |rcu: |---\[ end trace|.*: page allocation failure"
_WATCHDOG = r"(?:(?:NMI )?watchdog: )?"
_REPORT = r"(?:\{\d+\})?\[Hardware Error\]: +"  # a line of the firmware's report of an error
_LUSTRE_TARGET = r"Lustre(?:Error)?: (?:\w+-\w+: )?(?P<device>[\w-]+-(?:OST|MDT)\w{4})-\S+: "
_LUSTRE_NEWS = r"Connection (?P<variant>restored)|Connection to .* was lost|This client was evicted"
_LONG_LOCKUP_SECONDS, _ENDLESS_LOCKUP_SECONDS = 60, 3600


def is_in_oops(earlier: Iterable[str]) -> bool:
    """Whether the stack trace now being printed belongs to a crash. Warnings print traces too."""
    for message in earlier:
        if re.match(_OOPS, message):
            return True
        if re.match(_OTHER_TRACE, message):
            return False
    return False


def _with_nic_severity(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent:
    """mlx5 gives a severity in the first line of a report, and repeats the cause in a later one."""
    headline = message
    if " synd 0x" in message:
        of_this_nic = (line for line in earlier if event.address in line)
        headline = next((line for line in of_this_nic if "Health issue observed" in line), "")
    severity = re.search(r"severity\((\d)\)", headline)
    if severity and int(severity[1]) >= _MLX5_WARNING_SEVERITY and not event.variant:
        return event._replace(variant="minor firmware error")
    return event


def _with_lockup_length(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent:
    if event.code >= _ENDLESS_LOCKUP_SECONDS:
        return event._replace(code=0, variant="endless")
    return event._replace(code=0, variant="long" if event.code >= _LONG_LOCKUP_SECONDS else "short")


def _last_severity(earlier: Iterable[str]) -> str | None:
    """Of the firmware's latest report, or of its latest section."""
    matches = (re.match(rf"{_REPORT}(?:Error \d+, type|event severity): (\w+)", line) for line in earlier)
    return next((match[1] for match in matches if match), None)


def _if_uncorrected(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent | None:
    """To the firmware, "recoverable" means uncorrected."""
    return event if _last_severity(earlier) in ("recoverable", "fatal") else None


def _unless_precaution(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent | None:
    """A page may also be taken out of use for its corrected errors, before any data is lost."""
    for line in earlier:
        severity = _last_severity([line])
        if severity or re.match(r"(?i)soft[ _]offlin|EDAC \w+: \d+ CE ", line):
            return event if severity in ("recoverable", "fatal") else None
    return event


def _by_kind_of_disk(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent | None:
    """Empty drive bays, a BMC's virtual media and spare paths to a LUN all log errors in good health."""
    folder = rooted(f"/sys/block/{event.address}")
    holders = (
        sysfs.text(rooted(f"/sys/block/{name}/dm/uuid")) or "" for name in sysfs.names(f"{folder}/holders")
    )
    is_a_path = any(holder.startswith("mpath-") for holder in holders) or re.match(r"nvme\d+c", event.address)
    is_removable = event.address.startswith(("sr", "fd")) or sysfs.number(f"{folder}/removable") == 1
    if is_a_path or is_removable or re.search(r"DISCARD|WRITE_ZEROES|WRITE_SAME", message):
        return None
    members = nvme.members_of_redundant_arrays()
    has_a_copy = any(re.match(rf"{re.escape(event.address)}p?\d*\[", member) for member in members)
    return event._replace(variant="mirrored") if has_a_copy else event


def _as_lost_or_back(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent:
    return event._replace(variant="back" if event.variant in ("ok", "restored") else "lost")


SHAPES = (
    LogShape("nic-firmware", "mlx5", rf"mlx5_core {ADDRESS}[^:]*: .*?(?:{_NIC_FAULTS})", _with_nic_severity),
    LogShape("aer", "Uncorrect", rf"\S+ {ADDRESS}: (?:AER: )?PCIe Bus Error: severity={_AER_SEVERITY}"),
    LogShape("aer", "Uncorrect", rf"pcieport \S+: AER: (?:Multiple )?{_AER_SEVERITY} error.*? {ADDRESS}"),
    LogShape(
        "dead-drive",
        "failure",
        r"nvme (?P<device>nvme\d+): (?:Disabling device after reset|Removing after probe) failure",
    ),
    LogShape("failed-array", "md/", r"md/[a-z]+\d*:?(?P<device>md\w+): .*(?:failing array|Cannot continue)"),
    LogShape("degraded-array", "md/", r"md/raid\d*:md\w+: Disk failure on (?P<device>[\w-]+), disabling"),
    LogShape("file-system", "read-only", rf"EXT[234]-fs \({_REAL_DEVICE}\): Remounting filesystem read-only"),
    LogShape(
        "file-system",
        "XFS",
        rf"XFS \({_REAL_DEVICE}\): (?!User initiated).*(?:Shutting down filesystem|has been shut down)",
    ),
    LogShape("file-system", "BTRFS", rf"BTRFS \w+ \(device {_REAL_DEVICE}[^)]*\): forced readonly"),
    LogShape(
        "lockup",
        "soft lockup",
        rf"{_WATCHDOG}BUG: soft lockup - (?P<device>CPU#\d+) stuck for (?P<code>\d+)s",
        _with_lockup_length,
    ),
    LogShape(
        "lockup",
        "hard LOCKUP",
        rf"{_WATCHDOG}(?:CPU\d+: )?Watchdog detected (?P<variant>hard) LOCKUP on (?P<device>cpu \d+)",
    ),
    LogShape("host-memory", "memory error", rf"{_REPORT}section_type: memory error", _if_uncorrected),
    LogShape("host-memory", "memory error", r"mce: Uncorrected hardware memory error"),
    LogShape("host-memory", "memory corruption", r"(?:MCE|Memory failure: \w+): (?:Killing|Sending SIGBUS)"),
    LogShape(
        "host-memory",
        "Memory failure",
        r"Memory failure: \w+: (?:recovery action for|already hardware poisoned)",
        _unless_precaution,
    ),
    LogShape("host-memory", " UE ", r"EDAC MC\d+: \d+ UE "),
    LogShape("machine-check", "Machine check", r"(?:mce: )?\[Hardware Error\]: Machine check events logged"),
    LogShape("oops", "[#", _OOPS),
    LogShape(
        "io-error",
        "error, dev",
        rf"(?:\w+: )?(?:I/O|critical medium) error, dev {_REAL_DEVICE}, sector",
        _by_kind_of_disk,
    ),
    LogShape(
        "drive-reset", "reset", r"nvme (?P<device>nvme\d+): .*(?:is down; will reset|timeout, reset contr)"
    ),
    LogShape("file-system-error", "-fs error", rf"EXT[234]-fs error \(device {_REAL_DEVICE}\)"),
    LogShape(
        "file-server",
        "nfs: server",
        r"nfs: server (?P<device>\S+) (?P<variant>not responding|OK)",
        _as_lost_or_back,
    ),
    LogShape(
        "file-server",
        "Lustre",
        rf"{_LUSTRE_TARGET}(?:{_LUSTRE_NEWS})",
        _as_lost_or_back,
    ),
    LogShape("lustre-bug", "LBUG", r"L(?:ustre|Net)Error: \d+:\d+:\(\S+\) LBUG"),
    LogShape("hung-task", "blocked for more", r"INFO: task .* blocked for more than \d+ seconds"),
    LogShape("rcu-stall", "detected stall", r"(?:rcu: )?INFO: rcu_\w+ (?:self-)?detected stall"),
    LogShape("out-of-memory", "Out of memory", r"Out of memory: Kill(?:ed)? process"),
)
