"""A site's deep check that is a plain command, with Nagios's exit codes."""

from slurm_gpucheck.config.deep import DeepCommand
from slurm_gpucheck.deep.node_under_test import NodeUnderTest
from slurm_gpucheck.deep.result import DeepResult
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.system import process

STOP_SECONDS = 5.0
_STATUSES: dict[int | None, Status] = {0: Status.PASS, 1: Status.WARN, 2: Status.FAIL}
_KEPT_CHARACTERS = 1 << 16


def run(name: str, command: DeepCommand, node: NodeUnderTest) -> DeepResult:
    env = {"GPUCHECK_LEVEL": "full" if node.full else "quick", **node.cuda_environment()}
    ended = process.run(command.command, command.timeout_seconds, env, STOP_SECONDS)
    status = _STATUSES.get(ended.code, Status.UNKNOWN)
    first_line = ended.text.strip().partition("\n")[0].partition("|")[0].strip()
    if ended.code is None:
        summary = f"no answer in {command.timeout_seconds:g} s"
    else:
        summary = one_line(first_line, 160) or f"exit {ended.code}"
    action = Action(command.action) if status is Status.FAIL else Action.NONE
    finding = Finding(name, status, f"{name}: {summary}", action)
    return DeepResult([finding], raw={name: ended.text[-_KEPT_CHARACTERS:]})
