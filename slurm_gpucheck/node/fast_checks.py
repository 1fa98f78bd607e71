"""One run of the fast checks: read the node, add what it remembers, judge, and confirm."""

import os
import time
from contextlib import closing, suppress
from typing import NamedTuple

from slurm_gpucheck import vendors
from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import GateSettings
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.results import Finding, GpuIdentity, Report, Status
from slurm_gpucheck.model.snapshot import KernelLog, Snapshot
from slurm_gpucheck.node import (
    confirmation,
    host_reading,
    host_tracking,
    job_tracking,
    journal,
    last_healthy,
    runtime_trial,
    skimming,
    state,
    tracking,
)
from slurm_gpucheck.node.gather import INVENTORY, Gatherer, chosen_profile, with_host_rules
from slurm_gpucheck.node.log_tracking import log_reader, track_kernel_log
from slurm_gpucheck.node.profile_choice import Hardware, choose
from slurm_gpucheck.node.state_format import NodeState
from slurm_gpucheck.probes import kmsg, processes
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.vendors import registry

CHECK_SECONDS = 18.0  # leaves a hook time to call Slurm within its 25 s
GPU_HOLD = "gpu-hold"  # the check that fails when Slurm gives a held GPU to a job
HELD_GPUS = "held-gpus.json"  # a file of the node's state, if a GPU was ever held
_DEEP_SECONDS = 90.0  # enough for NVML and CUDA to start eight GPUs without persistence mode
_INVENTORY_SECONDS = 60.0
_EARLY_LOG_SECONDS = 0.5


class Outcome(NamedTuple):
    report: Report
    snapshot: Snapshot
    profile: Profile  # with no name, it is what the node had when last healthy
    new_entries: bool = False  # this run added to the node's journal


def run_checks(
    config: Config,
    phase: str,
    *,
    readers: vendors.Readers | None = None,
    deadline: float | None = None,
) -> Outcome:
    """`readers` are children that were started early; `deadline` is on the monotonic clock."""
    began = time.monotonic() if deadline is None else deadline - CHECK_SECONDS
    deadline = deadline or began + (_DEEP_SECONDS if phase == "deep" else CHECK_SECONDS)
    config = config.for_node(node_name())
    readers = readers or vendors.start_readers()
    bus, earlier = registry.read_bus(), state.Stored().state
    gatherer = Gatherer.for_this_node(config, phase, deadline, earlier, bus)
    profile = gatherer.profile
    finish_reading = gatherer.start(readers, bus)  # the checks are loaded meanwhile
    runner, settings = Runner(config, registry.absent_vendors(bus)), config.section(GateSettings)

    finish_slow_programs = None
    if phase in host_reading.THOROUGH_PHASES:
        from slurm_gpucheck.node import slow_programs

        finish_slow_programs = slow_programs.start(runner, deadline)
    log, news = log_reader(earlier.cursor, bus), KernelLog()
    if bus or profile.gpus:  # while the GPUs are being read, and before the state is locked
        news = log.read(_EARLY_LOG_SECONDS).log
    node = finish_reading()
    if not skimming.is_enough(node, job_tracking.current_job(phase), _noted_order(), news):
        full = gatherer.read(vendors.start_readers(), bus, is_second_look=True)
        node = node._replace(
            driver=full.driver, gpus=full.gpus, processes=full.processes, slurm_order=full.slurm_order
        )
    steps = None if phase in ("prolog", "epilog") else processes.read_steps()
    tries_runtime = runner.modes[runtime_trial.CHECK] != "off" and runtime_trial.is_due(
        job_tracking.with_jobs(earlier, node, steps), earlier.runtime_in_doubt
    )
    if tries_runtime:
        node = node._replace(runtime=registry.start_runtime(node, gatherer.request()))

    with closing(log), state.locked() as stored:
        memory = stored.state
        memory.profile, memory.host_lists = profile.name, earlier.host_lists
        memory.gres, memory.vendor_notes = earlier.gres, memory.vendor_notes | earlier.vendor_notes
        host_tracking.keep_what_was_learnt(memory, earlier, phase)
        if tries_runtime:
            memory.runtime_in_doubt = bool(node.runtime and node.runtime.fault)
        overlapped = began < memory.saved_at <= time.monotonic()
        node = _with_memory(memory, node, profile, settings, overlapped, steps, log)
        findings = runner.judge(node, profile)
        has_settled = node.uptime >= settings.boot_grace_seconds
        is_healthy = last_healthy.is_healthy(node, findings)
        if is_healthy and (has_settled or memory.last_healthy is None):
            memory.last_healthy = last_healthy.of(node)
        all_is_well = is_healthy and all(finding.status is not Status.UNKNOWN for finding in findings)
        _note_order(skimming.note_for(node) if all_is_well else "")
        findings = _with_gpu_holds(findings, node, profile)
        if phase != "deep":
            confirmation.count_streaks(findings, runner.sustained(), memory, overlapped)
        findings = job_tracking.attributed(findings, memory, node)
        stored.save()

    def look_again(names: set[str]) -> list[Finding]:
        again = gatherer.read(vendors.start_readers(), registry.read_bus(), is_second_look=True)
        again = job_tracking.with_jobs(
            memory, tracking.with_state(memory, again._replace(job=node.job)), steps
        )
        if runtime_trial.CHECK in names and again.gpus:
            again = again._replace(runtime=registry.start_runtime(again, gatherer.request()))
        return runner.judge(again, profile, names)

    to_confirm = runner.flickering()
    if phase != "deep" and stored.is_saved:
        findings = confirmation.debounced(findings, memory.streaks, settings.debounce)
    else:  # no next check will carry on the count
        to_confirm |= runner.sustained()
    findings = confirmation.confirmed(findings, to_confirm, look_again, settings, deadline)
    if finish_slow_programs:
        node, findings = finish_slow_programs(node, profile, findings)
        findings = _with_gpu_holds(findings, node, profile)

    serials = {card.address: card.serial for card in node.cards}
    findings = [f._replace(serial=f.serial or serials.get(f.device or "")) for f in findings]
    if stored.notice:
        findings.append(Finding("node-state", Status.WARN, stored.notice))
    if stored.problem:
        findings.append(Finding("node-state", Status.UNKNOWN, stored.problem))
    report = report_of(node, findings)._replace(judged=(*runner.modes, GPU_HOLD))
    return Outcome(report, node, profile, journal.add(node.boot_id, phase, findings))


def read_node(config: Config) -> Snapshot:
    """An inventory, with the latched kernel events. The node's state stays as it is."""
    readers, bus, memory = vendors.start_readers(inventory=True), registry.read_bus(), state.Stored().state
    deadline = time.monotonic() + _INVENTORY_SECONDS
    gatherer = Gatherer.for_this_node(config, INVENTORY, deadline, memory, bus)
    node, settings = gatherer.read(readers, bus), config.section(GateSettings)
    return _with_memory(memory, node, gatherer.profile, settings, False, processes.read_steps())


def current_profile(config: Config) -> Profile:
    """An empty one for a node that has none."""
    return chosen_profile(config, registry.read_bus(), state.Stored().state)


def replay(config: Config, node: Snapshot) -> Outcome:
    """Judges a saved snapshot. What takes several readings to confirm counts as confirmed."""
    node, config = registry.interpret(node), config.for_node(node.node)
    layers = [port.link_layer or "" for port in node.network.ports]
    nics = node.network.adapters or {layer: layers.count(layer) for layer in layers}
    profile = choose(config, node.node, Hardware(node.pci, node.host.product, lambda: nics))
    if not profile.name:
        profile = last_healthy.as_profile(node.last_healthy)
    profile = with_host_rules(config, profile, node.node, node.system.hostname or node.node, {})
    runner = Runner(config)
    report = report_of(node, runner.judge(node, profile))._replace(judged=tuple(runner.modes))
    return Outcome(report, node, profile)


def report_of(node: Snapshot, findings: list[Finding]) -> Report:
    known = {card.address: card for card in node.cards}
    gpus = [known.pop(g.address, GpuIdentity(g.address, g.serial, g.uuid, g.name)) for g in node.gpus]
    cards = (*gpus, *known.values())
    return Report(node.node, tuple(findings), gpus=cards, boot_id=node.boot_id, domain=node.domain)


def _noted_order() -> str:
    return sysfs.text(state.current_path_of(skimming.NOTE)) or ""


def _note_order(note: str) -> None:
    if note != _noted_order():
        with suppress(OSError):  # the state cannot be saved either, which the report says
            state.write_text(skimming.NOTE, note)


def _with_gpu_holds(findings: list[Finding], node: Snapshot, profile: Profile) -> list[Finding]:
    if not os.path.exists(state.current_path_of(HELD_GPUS)):
        return findings
    from slurm_gpucheck.node import held_gpus  # few nodes need it

    return [*held_gpus.excused(findings, node, profile), *held_gpus.given_to_job(node)]


def _with_memory(
    memory: NodeState,
    node: Snapshot,
    profile: Profile,
    settings: GateSettings,
    overlapped: bool,
    steps: processes.Steps | None,
    log: kmsg.LogReader | None = None,
) -> Snapshot:
    """Folds the reading into the node's state, and returns it with what the state knows."""
    job = job_tracking.current_job(node.phase)
    if node.pci or node.gpus or profile.name or profile.gpus:
        node = node._replace(kernel=track_kernel_log(memory, node, job, log))
    elif profile.host_rules:  # a CPU node: it may well be a container, with no log of its own
        node = node._replace(kernel=track_kernel_log(memory, node, job, log)._replace(problem=None))
    node = host_tracking.track_host(memory, node)
    risen = tracking.track_counters(memory, node, settings.boot_grace_seconds, overlapped)
    tracking.track_cards(memory, node)
    if job:
        node = node._replace(job=job_tracking.track_job(memory, node, job, risen))
    return job_tracking.with_jobs(memory, tracking.with_state(memory, node), steps)
