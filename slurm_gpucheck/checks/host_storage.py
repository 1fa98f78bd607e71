"""Mounts, free space, files and NVMe drives."""

import math
from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.host_findings import broken, is_idle, searched, unread
from slurm_gpucheck.config.amounts import amount, in_bytes, is_percentage
from slurm_gpucheck.config.host import FileRule, MountRule, NvmeRule, SpaceRule, of_kind
from slurm_gpucheck.model.host import Mount, Smart, Space

_MOUNT_STATES = {"missing": "is not mounted", "hung": "does not answer"}
_FULL_PERCENT = 99
_LEAST_SHARED_BYTES = 16 << 20
_DEAD_STATES = ("dead", "gone", "deleting", "deleting (no IO)")
_SMART_FAULTS = {
    0x01: "has too few spare blocks",
    0x04: "is no longer reliable",
    0x08: "has become read-only",
    0x10: "has lost the backup of its write cache",
}
_TOO_HOT, _UNRELIABLE = 0x02, 0x04


@check("mounts", settles=True)
def mounts(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each required mount is there, is mounted as its rule says, and answers within 5 s."""
    path_rules = [rule for rule in profile.host_rules if isinstance(rule, MountRule | SpaceRule | FileRule)]
    for path, state in node.host.mounts.items():
        if state != "ok":
            severity = min((rule.severity for rule in path_rules if rule.path == path), default="fail")
            yield broken(severity, path, _MOUNT_STATES.get(state, f"cannot be used: {state}"))
    for rule in of_kind(profile.host_rules, MountRule):
        mount = node.system.mounts.get(rule.path)
        text = next(_mount_faults(rule, mount), None) if mount else None
        if text:
            yield broken(rule.severity, rule.path, text)
    yield from searched(node, "mounts", "the mounts")


def _mount_faults(rule: MountRule, mount: Mount) -> Iterator[str]:
    if rule.access != "any" and rule.access not in mount.options.split(","):
        yield "is mounted read-only" if rule.access == "rw" else "is mounted writable, expected read-only"
    for what, actual, patterns in (
        ("type", mount.type, rule.type),
        ("source", mount.source, rule.source),
        ("options", mount.options, rule.options),
    ):
        for pattern in (pattern for pattern in patterns if pattern != actual):
            from slurm_gpucheck.model.patterns import matches

            if not matches(pattern, actual):
                yield f"has {what} {actual:.80}, expected {pattern}"


@check("free-space")
def free_space(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """File systems have the space and the inodes that their rules ask for."""
    for rule in of_kind(profile.host_rules, SpaceRule):
        space = node.system.space.get(rule.path)
        if space is None:
            continue
        inodes = Space(space.inodes, space.inodes - space.free_inodes, space.free_inodes, 0, 0)
        for measure, unit, limits in (
            (space, "", (rule.min_free, rule.max_used, rule.min_size, rule.max_size)),
            (
                inodes,
                " inodes",
                (rule.min_free_inodes, rule.max_used_inodes, rule.min_inodes, rule.max_inodes),
            ),
        ):
            applies = (
                space.is_mount_point or not rule.if_mount_point or _used_percent(measure) > _FULL_PERCENT
            )
            text = next(_space_faults(measure, unit, *limits), None)
            if text and applies and measure.size:  # some file systems count no inodes
                yield broken(rule.severity, rule.path, text)


def _used_percent(space: Space) -> int:
    """As df has it: of what users can fill, rounded up."""
    return math.ceil(100 * space.used / max(1, space.used + space.free))


def _space_faults(
    space: Space, unit: str, min_free: str, max_used: str, min_size: str, max_size: str
) -> Iterator[str]:
    def worded(count: int) -> str:
        return f"{count:,}{unit}" if unit else in_bytes(count)

    percent = _used_percent(space)
    if min_free and (100 - percent if is_percentage(min_free) else space.free) < amount(min_free, 100):
        yield f"has {worded(space.free)} free ({100 - percent}%), expected at least {min_free}"
    if max_used and (percent if is_percentage(max_used) else space.used) >= amount(max_used, 100):
        yield f"has {worded(space.used)} in use ({percent}%), limit {max_used}"
    if min_size and space.size < amount(min_size):
        yield f"has {worded(space.size)} in all, expected at least {min_size}"
    if max_size and space.size > amount(max_size):
        yield f"has {worded(space.size)} in all, expected at most {max_size}"


@check("shared-memory")
def shared_memory(
    node: Snapshot,
    profile: Profile,
    *,
    warn_percent: int = setting(90, "Of /dev/shm in use on an idle node. Our choice.", least=1, most=100),
) -> Iterator[Finding]:
    """On an idle node, /dev/shm has room: NCCL and data loaders die without it."""
    space = node.system.space.get("/dev/shm")
    if space and space.size and is_idle(node):
        percent = _used_percent(space)
        text = f"is {percent}% full with no job running: {in_bytes(space.free)} free"
        is_full = percent > _FULL_PERCENT and space.free < _LEAST_SHARED_BYTES
        if is_full and node.phase != "epilog":  # the site's own epilog may be about to empty it
            yield fail("/dev/shm", text, Action.RECHECK)
        elif percent >= warn_percent:
            yield warn("/dev/shm", text, Action.RECHECK)


@check("host-file", settles=True)
def host_file(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Files have the kind, owner, mode, age and lines that their rules ask for."""
    return searched(node, "host-file", "the files")


@check("nvme-drive")
def nvme_drive(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No local NVMe drive is dead, or has gone. One whose array has a copy of its data only warns."""
    drives = node.system.drives
    in_the_log = {event.address for event in node.kernel.events if event.kind == "dead-drive"}
    for drive in drives:
        if drive.state in _DEAD_STATES and drive.name not in in_the_log:  # `disk` has those
            text = "has gone" if drive.state == "gone" else f"is {drive.state}"
            place = f" ({drive.address})" if drive.address else ""
            yield (warn if drive.mirrored else fail)(drive.name, f"drive {text}{place}", Action.INSPECT)
    for rule in of_kind(profile.host_rules, NvmeRule):
        if len(drives) < rule.count and node.system.hostname:  # an old snapshot has no drives at all
            yield broken(rule.severity, None, f"{len(drives)} of {rule.count} NVMe drives", Action.INSPECT)


@check("nvme-smart")
def nvme_smart(
    node: Snapshot,
    profile: Profile,
    *,
    fail_media_errors: int = setting(10, "New media errors in this boot. Fewer warn. Our choice.", least=1),
) -> Iterator[Finding]:
    """No local NVMe drive has a critical warning, or new media errors. Age alone is no fault. Periodic."""
    yield from unread(node, "nvme-smart", "a drive's SMART log")
    for drive in node.system.drives:
        smart = node.system.smart.get(drive.name)
        if smart is None:
            continue
        faults = [text for bit, text in _SMART_FAULTS.items() if _warning_bits(smart) & bit]
        errors = f"has {smart.new_media_errors:,} new media errors"
        if smart.new_media_errors >= fail_media_errors:
            faults.append(errors)
        elif smart.media_errors_rose:
            yield warn(drive.name, f"drive {errors}", Action.INSPECT)
        if faults:
            yield (warn if drive.mirrored else fail)(
                drive.name, f"drive {' and '.join(faults)}", Action.INSPECT
            )
        if smart.critical_warning & _TOO_HOT:
            yield warn(drive.name, "drive is outside its range of temperature", Action.INSPECT)


def _warning_bits(smart: Smart) -> int:
    """A drive calls itself unreliable once it passes its rated life, even with all its spares left."""
    is_only_old = smart.used_percent >= 100 and smart.spare_percent >= smart.spare_threshold
    return smart.critical_warning & ~_UNRELIABLE if is_only_old else smart.critical_warning
