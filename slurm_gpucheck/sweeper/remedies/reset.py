"""A reset of all GPUs of a node."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.node import fast_checks, latches
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.sweeper.remedies import Treatment, remedy, switched_on
from slurm_gpucheck.system import process
from slurm_gpucheck.vendors import upkeep

_SERVICE_SECONDS = 120.0
_FABRIC_CHECKS = ("fabric", "fabric-manager")
_FABRIC_POLL_SECONDS = 2.0


@remedy("reset", "GPU reset", cures=[Action.RESET])
def reset(treatment: Treatment) -> dict[str, str]:
    settings = treatment.settings
    seconds = settings.reset_seconds + settings.fabric_seconds + 4 * _SERVICE_SECONDS
    answers = treatment.steps.each(treatment.nodes, ResetGpus(), seconds)
    return {name: answer.problem for name, answer in answers.items() if answer.problem}


@dataclass(frozen=True)
class ResetGpus(Task[None]):
    """It follows the node's own config: the sweeper can neither switch it on nor choose the command."""

    def run(self, config: Config) -> None:
        settings = config.section(SweeperSettings)
        if all(each.name != "reset" for each in switched_on(settings)):
            raise GpucheckError(f"[sweeper] reset is not switched on in {config.path} on this node")
        if any(gpu.mig_mode for gpu in fast_checks.read_node(config).gpus):
            raise GpucheckError("a reset would remove this node's MIG instances")
        vendor = upkeep.of_this_node()
        command = settings.reset_command or vendor.reset_command()
        before_the_reset = latches.mark()
        with _stopped(settings.reset_services):
            ended = process.run(command, settings.reset_seconds)
        if ended.code != 0:
            raise GpucheckError(f"{command[0]} failed: {ended.why}")
        if vendor.RESET_FAILURE and vendor.RESET_FAILURE in ended.text:
            raise GpucheckError(f"{command[0]} says: {vendor.RESET_FAILURE}")
        latches.clear(up_to=before_the_reset)
        _wait_for_the_fabric(config, settings.fabric_seconds)


@contextmanager
def _stopped(services: Sequence[str]) -> Iterator[None]:
    """A reset fails while anything holds a GPU. Whatever happens, what was running is started again."""
    running = []
    if shutil.which("systemctl"):
        running = [name for name in services if _systemctl("is-active", name).code == 0]
    try:
        for name in running:
            stop = _systemctl("stop", name)
            if stop.code != 0:
                raise GpucheckError(f"{name} could not be stopped: {stop.why}")
        yield
    finally:
        starts = {name: _systemctl("start", name) for name in reversed(running)}
    for name, start in starts.items():
        if start.code != 0:
            raise GpucheckError(f"{name} did not start again after the reset: {start.why}")


def _systemctl(verb: str, service: str) -> process.Ended:
    return process.run(["systemctl", verb, "--", service], _SERVICE_SECONDS)


def _wait_for_the_fabric(config: Config, seconds: float) -> None:
    """GPUs take a while to register again. If they never do, the test that follows says so."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        findings = fast_checks.run_checks(config, "deep").report.findings
        if not any(finding.check in _FABRIC_CHECKS for finding in findings):
            return
        time.sleep(_FABRIC_POLL_SECONDS)
