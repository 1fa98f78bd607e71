"""Can anything in Slurm's settings or in the history keep the sweeper from returning a node?"""

import os
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.history.schema import DamagedHistory, HistoryError, NewerHistory, default_path
from slurm_gpucheck.setup.diagnosis import AS_ROOT, Diagnosis, fault, good, skipped, warning
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node, Partition, Reservation
from slurm_gpucheck.slurm.placement import Placement
from slurm_gpucheck.slurm.site_config import SiteConfig
from slurm_gpucheck.system.hostlist import fold

_BOOT_SECONDS = 600  # a server with eight GPUs can take this long to boot
_STANDING_SECONDS = 7 * 86400  # a reservation with this long to run is no maintenance window
_SUSPEND_EXC_STATES_RELEASE = (23, 2)
_REBOOT_KEEPS_DRAIN_RELEASE = (23, 11)


def diagnose_sweeper(
    settings: SweeperSettings, slurm: Slurm, site: SiteConfig, nodes: Sequence[Node]
) -> Iterator[Diagnosis]:
    yield power_saving(site, slurm.partitions())
    yield reboots(site, settings)
    yield from _reservations(slurm.reservations())
    yield _topology(Placement(slurm), nodes)


def power_saving(site: SiteConfig, partitions: Sequence[Partition]) -> Diagnosis:
    has_time = site.number("SuspendTime") is not None or any(found.saves_power for found in partitions)
    if not (site.values("SuspendProgram") and has_time):
        return good("power-saving", "Slurm switches no node off")
    if site.has("SuspendExcStates", "DRAIN"):
        return good("power-saving", "Slurm leaves drained nodes on")
    if not site.has("SlurmctldParameters", "idle_on_node_suspend"):
        return good(
            "power-saving", "Slurm may switch a drained node off, and the sweeper wakes it for its test"
        )
    if site.release >= _SUSPEND_EXC_STATES_RELEASE:
        fix = site.line_with("SuspendExcStates", "DRAIN")
    else:
        fix = site.line_without("SlurmctldParameters", "idle_on_node_suspend")
    message = (
        "SlurmctldParameters has idle_on_node_suspend: Slurm undrains a faulty node as it switches it off, "
        "and a job can get the node before the sweeper has drained it again"
    )
    return fault("power-saving", message, fix)


def reboots(site: SiteConfig, settings: SweeperSettings) -> Diagnosis:
    if not settings.reboot:
        return skipped("reboot", "[sweeper] reboot is off")
    if not site.values("RebootProgram"):
        message = "[sweeper] reboot is on, but Slurm has no RebootProgram"
        return fault("reboot", message, "RebootProgram=/usr/sbin/reboot")
    seconds = site.number("ResumeTimeout") or 0
    if seconds >= min(_BOOT_SECONDS, settings.reboot_seconds):
        return good("reboot", f"Slurm waits {seconds} s for a node to boot")
    fix = f"ResumeTimeout={settings.reboot_seconds:.0f}"
    message = f"ResumeTimeout is {seconds} s: Slurm sets a node DOWN if its boot takes longer"
    if site.release < _REBOOT_KEEPS_DRAIN_RELEASE and site.number("ReturnToService") == 2:
        return fault("reboot", f"{message}, and ReturnToService=2 then resumes it untested", fix)
    return warning("reboot", message, fix)


def _reservations(reservations: Sequence[Reservation]) -> list[Diagnosis]:
    problems = []
    for reservation in reservations:
        is_standing = reservation.active and (reservation.end or 0) > time.time() + _STANDING_SECONDS
        if is_standing and reservation.is_maintenance and not reservation.ours:
            message = (
                f"reservation {reservation.name} has the flag MAINT and more than a week to run: its jobs "
                f"could start during a test, so the sweeper tests no node of {reservation.nodes}"
            )
            problems.append(warning("reservations", message, reservation.command_to_end_maintenance))
    return problems or [good("reservations", "no standing reservation keeps the sweeper from a node")]


def _topology(placement: Placement, nodes: Sequence[Node]) -> Diagnosis:
    islands: dict[str, list[str]] = {}
    for node in nodes:
        islands.setdefault(placement.island_of(node), []).append(node.name)
    islands.pop("", None)
    if len(islands) < 2:
        return good("topology", "any nodes can share a test job")
    alone = [names[0] for names in islands.values() if len(names) == 1]
    if alone:
        message = f"no other node can share a job with {fold(alone)}, so its links cannot be tested"
        return warning("topology", message, "join its switch or block to the others in topology.conf")
    return good("topology", f"each test job stays within one of {len(islands)} blocks or trees of switches")


def diagnose_history() -> Diagnosis:
    path = default_path()
    if not os.path.exists(path):
        return skipped("history", "this machine has none: the sweeper's host keeps it")
    if not os.access(path, os.R_OK):
        return warning("history", f"this user cannot read {path}", AS_ROOT)
    set_aside = "systemctl restart gpucheck-sweeper  # it sets the file aside, and starts a new one"
    try:
        with closing(HistoryReader(path)) as history:
            verdict = history.query("PRAGMA quick_check(1)")[0][0]
    except DamagedHistory as error:
        return fault("history", error.what, set_aside)
    except NewerHistory as error:
        return fault("history", str(error), "upgrade gpucheck on this host")
    except HistoryError as error:
        return fault("history", str(error), shlex.join(["findmnt", "-DT", path]))
    if verdict != "ok":
        return fault("history", f"{path} is damaged: {verdict}", set_aside)
    return good("history", f"{path} is sound")
