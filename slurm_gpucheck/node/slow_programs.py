"""ipmitool, SMART and DCGM's health watch. They take seconds, so they run beside the other checks."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from slurm_gpucheck.checks.bmc import is_fatal_event
from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.host import Drive, HostReading, Smart
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node import host_reading, state
from slurm_gpucheck.node.state_format import NodeState
from slurm_gpucheck.probes import blocking, bmc, dcgm_health, nvme, programs
from slurm_gpucheck.system.locations import find_program

CHECKS = ("bmc-sensors", "bmc-log", "nvme-smart", "dcgm-health")
_MOST_SECONDS = 40.0
_SPARE_SECONDS = 2.0
_KEPT_FAULTS = 20

Finish = Callable[[Snapshot, Profile, list[Finding]], tuple[Snapshot, list[Finding]]]


def start(runner: Runner, deadline: float) -> Finish:
    """Call the result with what the other checks found. It returns that with its own findings added."""
    seconds = max(1.0, min(_MOST_SECONDS, deadline - time.monotonic() - _SPARE_SECONDS))
    readings = {n: r for n, r in _readings(seconds).items() if runner.modes[_check_of(n)] != "off"}
    finish_readings = blocking.start(readings, state.path_of(host_reading.LOCKS), seconds + 1)

    def finish(node: Snapshot, profile: Profile, findings: list[Finding]) -> tuple[Snapshot, list[Finding]]:
        if not readings:
            return node, findings
        answers, problems = finish_readings(deadline)
        with state.locked() as stored:
            node = node._replace(system=_interpreted(node, answers, problems, stored.state))
            own = [finding for finding in runner.judge(node, profile, CHECKS) if finding.check in CHECKS]
            own = _with_doubts(own, stored.state, node.phase)
            stored.save()
        return node, [*(finding for finding in findings if finding.check not in CHECKS), *own]

    return finish


def _check_of(reading: str) -> str:
    return reading.partition(" ")[0]


def _readings(seconds: float) -> dict[str, Callable[[], Any]]:
    commands: dict[str, list[str]] = {}
    if find_program("ipmitool"):
        commands |= {"bmc-sensors": list(bmc.SENSORS), "bmc-log": list(bmc.EVENT_LOG)}
    for drive in nvme.drives():
        command = nvme.smart_command(drive)
        if command and drive.state == "live":
            commands[f"nvme-smart {drive.name}"] = command
    readings: dict[str, Callable[[], Any]] = {
        name: partial(_output_of, command, seconds, _marker(name)) for name, command in commands.items()
    }
    if dcgm_health.is_available():
        readings["dcgm-health"] = partial(dcgm_health.read, seconds, _marker("dcgm-health"))
    return readings


def _marker(reading: str) -> str:
    return state.path_of(f"{host_reading.LOCKS}/{reading}.stuck")


def _output_of(command: list[str], seconds: float, marker: str) -> str:
    """Exit codes say little: smartctl's is a mask of findings, and ipmitool's is 1 for one bad sensor."""
    done = programs.run(command, seconds, marker)
    return f"{done.output}\n{done.errors}".strip()


def _interpreted(
    node: Snapshot, answers: dict[str, Any], problems: dict[str, str], memory: NodeState
) -> HostReading:
    system = node.system._replace(gpu_health=tuple(answers.get("dcgm-health", ())))
    unread = {_check_of(name): why for name, why in problems.items()}

    def complain(name: str) -> None:
        if bmc.NO_BMC not in answers[name]:
            last_line = answers[name].rpartition("\n")[2]
            unread[_check_of(name)] = f"could not be read: {last_line[:160] or 'no output'}"

    if "bmc-sensors" in answers:
        system = system._replace(sensors=tuple(bmc.parse_sensors(answers["bmc-sensors"])))
        if not system.sensors:
            complain("bmc-sensors")
    if "bmc-log" in answers:
        if bmc.is_whole_log(answers["bmc-log"]):
            entries = bmc.parse_log(answers["bmc-log"])
            new = bmc.new_events(entries, memory.bmc_cursor, node.uptime)
            memory.bmc_cursor = entries[-1].mark if entries else ""
            faults = dict.fromkeys([*memory.bmc_faults, *filter(is_fatal_event, new)])
            memory.bmc_faults = list(faults)[-_KEPT_FAULTS:]
            system = system._replace(bmc_events=tuple(dict.fromkeys([*memory.bmc_faults, *new])))
        else:
            complain("bmc-log")
    logs = {}
    for drive in system.drives:
        name = f"nvme-smart {drive.name}"
        smart = nvme.parse_smart(answers.get(name, ""))
        if smart:
            logs[drive.name] = _with_growth(smart, drive, memory)
        elif name in answers:
            complain(name)
    return system._replace(smart=logs, problems=system.problems | unread)


def _with_growth(smart: Smart, drive: Drive, memory: NodeState) -> Smart:
    key, count = drive.serial or drive.name, smart.media_errors
    first, last = memory.media_errors.get(key, (count, count))
    memory.media_errors[key] = (min(first, count), count)
    return smart._replace(new_media_errors=max(0, count - first), media_errors_rose=count > last)


def _with_doubts(findings: list[Finding], memory: NodeState, phase: str) -> list[Finding]:
    """A program that does not answer keeps a node from returning only if it last showed a fault."""
    unread = {finding.check for finding in findings if finding.status is Status.UNKNOWN}
    failed = {finding.check for finding in findings if finding.status is Status.FAIL}
    memory.slow_faults = sorted(failed | (unread & set(memory.slow_faults)))
    if phase != "deep":
        return findings
    harmless = unread - set(memory.slow_faults)
    return [f._replace(status=Status.WARN) if f.check in harmless else f for f in findings]
