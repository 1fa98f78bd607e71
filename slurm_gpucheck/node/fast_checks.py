"""One run of the fast checks: read, recall, judge, confirm."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import GateSettings
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.results import Finding, GpuIdentity, Report, Status
from slurm_gpucheck.model.snapshot import Job, PciDevice, Snapshot
from slurm_gpucheck.node import identity, journal, state, tracking
from slurm_gpucheck.node.gather import INVENTORY, gather
from slurm_gpucheck.node.profile_choice import choose
from slurm_gpucheck.probes import host, pci
from slurm_gpucheck.system.child import Child
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.vendors.nvidia import nvml_reader

CHECK_SECONDS = 18.0  # leaves a hook time to call Slurm within its 25 s


class Outcome(NamedTuple):
    report: Report
    snapshot: Snapshot
    profile: Profile
    new_entries: bool = False  # this run added to the node's journal


def run_checks(
    config: Config,
    phase: str,
    *,
    forgive: bool = False,
    reader: Child | None = None,
    deadline: float | None = None,
) -> Outcome:
    """`forgive` judges as if latched faults had been cleared, and saves nothing.

    `reader` is an NVML child that was started early; `deadline` is on the monotonic clock.
    """
    limit = deadline or time.monotonic() + CHECK_SECONDS
    began = limit - CHECK_SECONDS
    runner, settings = Runner(config), config.section(GateSettings)
    reader = reader or nvml_reader.start()
    bus, hints = pci.read_devices(), state.Stored().state
    profile = _profile(config, bus, hints)
    node = gather(config, profile, phase, reader, limit, bus, hints.fabric_manager)
    node = node._replace(slurm_order=identity.slurm_order(config, node, {}))

    with state.locked() as stored:
        memory = stored.state
        memory.profile, memory.host_lists = profile.name, hints.host_lists
        overlapped = began < memory.saved_at <= time.monotonic()
        node = _recalled(memory, node, profile, settings.boot_grace_seconds, overlapped, forgive)
        findings = runner.judge(node, profile)
        if phase != "deep":
            findings = _debounced(findings, runner, memory, settings.debounce, overlapped)
        findings = _with_job(findings, memory, node)
        if not forgive:
            stored.save()

    def look_again(names: set[str]) -> list[Finding]:
        without_commands = Config({k: v for k, v in config.tables.items() if k != "commands"}, config.path)
        again = gather(without_commands, profile, phase, nvml_reader.start(), limit, pci.read_devices())
        return runner.judge(
            tracking.with_state(memory, again._replace(job=node.job, slurm_order=node.slurm_order)),
            profile,
            names,
        )

    findings = _confirmed(findings, runner.flickering(phase), look_again, settings, limit)
    serials = {card.address: card.serial for card in node.cards}
    findings = [f._replace(serial=f.serial or serials.get(f.device or "")) for f in findings]
    troubles = ((Status.WARN, stored.notice), (Status.UNKNOWN, stored.problem))
    findings += [Finding("node-state", status, text) for status, text in troubles if text]
    new_entries = journal.add(node.boot_id, phase, findings)
    return Outcome(report_of(node, findings)._replace(judged=tuple(runner.modes)), node, profile, new_entries)


def read_node(config: Config) -> Snapshot:
    """An inventory, with the latched kernel events. The node's state stays as it is."""
    reader, bus, memory = nvml_reader.start(inventory=True), pci.read_devices(), state.Stored().state
    profile = _profile(config, bus, memory)
    node = gather(config, profile, INVENTORY, reader, time.monotonic() + 60, bus, memory.fabric_manager)
    node = node._replace(slurm_order=identity.slurm_order(config, node, {}))
    return _recalled(memory, node, profile, config.section(GateSettings).boot_grace_seconds, False, False)


def current_profile(config: Config) -> Profile:
    return _profile(config, pci.read_devices(), state.Stored().state)


def replay(config: Config, node: Snapshot) -> Outcome:
    """Judges a saved snapshot. What takes several readings to confirm counts as confirmed."""
    profile = choose(config, node.node, node.pci, node.host.product)
    return Outcome(report_of(node, Runner(config).judge(node, profile)), node, profile)


def report_of(node: Snapshot, findings: list[Finding]) -> Report:
    known = {card.address: card for card in node.cards}
    gpus = [known.pop(g.address, GpuIdentity(g.address, g.serial, g.uuid, g.name)) for g in node.gpus]
    return Report(node.node, tuple(findings), gpus=(*gpus, *known.values()), boot_id=node.boot_id)


def current_job(phase: str) -> Job | None:
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if phase not in ("prolog", "epilog") or not job_id.isdecimal():
        return None
    indices = os.environ.get("SLURM_JOB_GPUS", "").split(",")
    return Job(job_id, tuple(int(index) for index in indices if index.isdecimal()))


def _profile(config: Config, bus: tuple[PciDevice, ...], memory: state.NodeState) -> Profile:
    return choose(config, node_name(), bus, host.product(), memory.profile, memory.host_lists)


def _recalled(
    memory: state.NodeState, node: Snapshot, profile: Profile, grace: float, overlapped: bool, forgive: bool
) -> Snapshot:
    job = current_job(node.phase)
    if node.pci or node.gpus or profile.name:  # a CPU node has no use for the log
        node = node._replace(kernel=tracking.track_kernel_log(memory, node, job))
    if forgive:
        memory.forgive(memory.cursor or 0)
        node = node._replace(kernel=node.kernel._replace(events=()))
    risen = tracking.track_counters(memory, node, grace, overlapped)
    tracking.track_cards(memory, node)
    memory.fabric_manager = node.host.fabric_manager or 0
    if job:
        node = node._replace(job=tracking.track_job(memory, node, job, risen))
    return tracking.with_state(memory, node)


def _key(finding: Finding) -> str:
    return f"{finding.check} {finding.device}"


def _debounced(
    findings: list[Finding], runner: Runner, memory: state.NodeState, needed: int, overlapped: bool
) -> list[Finding]:
    """Hooks that run at once see one moment, so together they count as one check."""
    sustained = runner.sustained()
    seen = {_key(f) for f in findings if f.check in sustained and f.status is Status.FAIL}
    memory.streaks = {key: max(1, memory.streaks.get(key, 0) + (not overlapped)) for key in seen}
    return [
        finding._replace(status=Status.WARN, message=f"{finding.message}: check {streak} of {needed}")
        if (streak := memory.streaks.get(_key(finding), needed)) < needed
        else finding
        for finding in findings
    ]


def _with_job(findings: list[Finding], memory: state.NodeState, node: Snapshot) -> list[Finding]:
    """An epilog names its job in what the prolog had not found, unless it is on another job's GPU."""
    if node.job is None:
        return findings
    record = memory.jobs[node.job.id]
    if node.phase == "prolog":
        memory.jobs[node.job.id] = record._replace(known=tuple(map(_key, findings)))
        return findings
    others = {gpu.address for gpu in node.gpus} - {gpu.address for gpu in node.gpus_of(node.job.gpus)}
    return [
        finding
        if finding.job or finding.status is Status.UNKNOWN or _key(finding) in record.known
        or (node.job.gpus and finding.device in others)
        else finding._replace(job=node.job.id, message=f"{finding.message} during job {node.job.id}")
        for finding in findings
    ]  # fmt: skip


def _confirmed(
    findings: list[Finding],
    flickering: set[str],
    look_again: Callable[[set[str]], list[Finding]],
    settings: GateSettings,
    deadline: float,
) -> list[Finding]:
    """A failure that is gone at a later reading is only a warning. One that cannot be read again stands."""
    doubted = standing = {_key(f) for f in findings if f.check in flickering and f.status is Status.FAIL}
    for _ in range(settings.confirm_samples - 1):
        if not standing or deadline - time.monotonic() < settings.nvml_silence_seconds:
            break
        time.sleep(settings.confirm_interval_seconds)
        again = look_again({key.partition(" ")[0] for key in standing} | {"driver", "driver-hang"})
        if not any(finding.check in ("driver", "driver-hang") for finding in again):
            standing = standing & {_key(f) for f in again if f.status is Status.FAIL or f.observed}
    return [
        finding._replace(status=Status.WARN, message=f"{finding.message}, but only for a moment")
        if finding.status is Status.FAIL and _key(finding) in doubted - standing
        else finding
        for finding in findings
    ]
