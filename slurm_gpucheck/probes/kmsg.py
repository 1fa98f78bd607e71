"""The kernel's log, from a cursor. Like records fold into one event, so a flood takes no room."""

import os
import re
import time
from collections.abc import Iterator

from slurm_gpucheck.model.snapshot import KernelEvent, KernelLog
from slurm_gpucheck.system.locations import rooted

_MAX_SECONDS = 5.0  # a live flood never ends; the next check goes on from the cursor
_MAX_LINE = 400
_ADDRESS = r"(?P<address>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"
_NIC_FAULTS = (
    r"health compromised|unrecoverable|firmware internal error|Fatal error \d+ detected"
    r"|health recovery failed|timeout\. Will cause a leak|cmd_exec timeout|health poll failed"
    r"|(?P<variant>High Temperature)"
)
_FATALITY = "(?P<variant>Fatal|Non-fatal)"
_SEVERITY = r"Uncorrect\w+ \((?P<variant>Fatal|Non-Fatal)\)"
# Each is matched at the start of a message, where no process name can stand. The key must be in the text.
_SHAPES = (
    ("xid", "Xid", rf"NVRM: Xid \((?:PCI:)?{_ADDRESS}[^)]*\): (?P<code>\d+)(?:, pid='?(?P<pid>\d+))?"),
    ("sxid", "SXid", rf"nvidia-nvswitch\d*: SXid \(PCI:{_ADDRESS}\): (?P<code>\d+)(?:, {_FATALITY})?"),
    ("off-bus", "fallen", rf"NVRM: (?:GPU (?:at )?|The NVIDIA GPU ){_ADDRESS}.*fallen off the bus"),
    ("off-bus", "fallen", r"NVRM: fallen off the bus"),
    ("gpu-init", "RmInit", rf"NVRM: (?:GPU {_ADDRESS}: )?RmInitAdapter failed"),
    ("nic-firmware", "mlx5", rf"mlx5_core {_ADDRESS}[^:]*: .*?(?:{_NIC_FAULTS})"),
    ("aer", "Uncorrect", rf"\S+ {_ADDRESS}: (?:AER: )?PCIe Bus Error: severity={_SEVERITY}"),
    ("aer", "Uncorrect", rf"pcieport \S+: AER: (?:Multiple )?{_SEVERITY} error.*? {_ADDRESS}"),
)  # fmt: skip
_GPU_NAMED = "NVRM: The NVIDIA GPU "  # the first of three lines that may arrive as separate records


def read(cursor: int | None) -> tuple[KernelLog, int | None]:
    """What the kernel wrote after sequence number `cursor`, and the new cursor."""
    events: dict[tuple[object, ...], KernelEvent] = {}
    lost, problem, named_gpu, first_look = 0, None, "", cursor is None
    try:
        for priority, sequence, rest in _records():
            if cursor is not None and sequence <= cursor:
                continue
            lost += 0 if first_look or cursor is None else sequence - cursor - 1
            cursor = sequence
            if priority >= 8:  # user space can write here, but never with facility 0
                continue
            header, _, message = rest.decode(errors="replace").rstrip("\n").partition(";")
            if message.startswith(_GPU_NAMED):
                named_gpu = message.removeprefix(_GPU_NAMED)[:12]
            if event := recognise(message, named_gpu):
                microseconds = header.partition(",")[0]
                seconds = int(microseconds) / 1e6 if microseconds.isdecimal() else 0.0
                merge(events, event._replace(first=seconds, last=seconds, sequence=sequence))
    except OSError as error:
        problem = f"{rooted('/dev/kmsg')} cannot be read: {error.strerror}"
    return KernelLog(tuple(events.values()), lost, problem), cursor


def last_sequence() -> int:
    """The number of the newest record; -1 if there is none, or the log cannot be read."""
    try:
        return max((sequence for _, sequence, _ in _records()), default=-1)
    except OSError:
        return -1


def merge(events: dict[tuple[object, ...], KernelEvent], event: KernelEvent) -> None:
    key = (event.kind, event.address, event.code, event.variant)
    if known := events.get(key):
        totals = {"times": known.times + event.times, "fresh": known.fresh + event.fresh}
        event = event._replace(line=known.line, first=known.first, **totals)  # type: ignore[arg-type]
    events[key] = event


def recognise(message: str, named_gpu: str = "") -> KernelEvent | None:
    for kind, key, pattern in _SHAPES:
        if key in message and (match := re.match(pattern, message)):
            found = match.groupdict()
            code = int(found.get("code") or 0)
            variant = _xid_variant(code, message) if kind == "xid" else found.get("variant") or ""
            return KernelEvent(
                kind,
                _normal_address(found.get("address", named_gpu) or ""),
                code,
                variant.lower().replace("-", ""),
                message[:_MAX_LINE].replace(r"\x0a", " "),
                fresh=1,
                pid=int(found["pid"]) if found.get("pid") else None,
            )
    return None


def _xid_variant(code: int, message: str) -> str:
    """The last match, as the process's name comes earlier in the line."""
    if code == 154:
        found = re.findall(r"to 0x\w+ \(([^)]*)\)", message)
    else:
        found = re.findall(r"\b(Fatal|Non-?fatal)\b", message) if 144 <= code <= 150 else []
    return str(found[-1]) if found else ""


def _normal_address(address: str) -> str:
    """As sysfs spells it. An Xid has no function number."""
    domain, colon, rest = address.lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest if '.' in rest else rest + '.0'}" if colon else ""


def _records() -> Iterator[tuple[int, int, bytes]]:
    deadline = time.monotonic() + _MAX_SECONDS
    with open(os.open(rooted("/dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=1 << 16) as log:
        while time.monotonic() < deadline:
            try:
                line = log.readline()
            except BrokenPipeError:  # overwritten while we read: the gap in numbers tells how much
                continue
            if not line:
                return
            parts = line.split(b",", 2)
            if len(parts) == 3 and parts[0].isdigit() and parts[1].isdigit():
                yield int(parts[0]), int(parts[1]), parts[2]
