"""What a job asks of the hooks, through the SPANK plugin or its comment, and the deep check it can get."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.jobs import JobSettings
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.model.snapshot import Job, Snapshot
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.node import wrong_results
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.vendors import programs

_IN_COMMENT = re.compile(r"(?:^|[\s,;])gpucheck=(deep|skip)(?=$|[\s,;])", re.IGNORECASE | re.ASCII)
_SECONDS_TO_STOP = 1.0


def requested(config: Config, environ: Mapping[str, str]) -> str | None:
    """`deep` or `skip`, if the job asks and the site allows. The plugin's option beats the comment."""
    settings = config.section(JobSettings)
    if settings.users and environ.get("SLURM_JOB_USER") not in settings.users:
        return None
    in_comment = _IN_COMMENT.search(environ.get("SLURM_JOB_COMMENT", ""))
    wish = environ.get("SPANK_GPUCHECK") or (in_comment[1].lower() if in_comment else "")
    allowed = {"deep": settings.allow_deep, "skip": settings.allow_skip}
    return wish if allowed.get(wish) else None


def deep_findings(config: Config, node: Snapshot, deadline: float) -> tuple[Finding, ...]:
    """Of the deep check of the job's own GPUs. No GPU is loaded that is, or might be, another job's."""
    if node.job is None or not node.job.gpus:
        return ()
    gpus = node.gpus_of(node.job.gpus)
    if any(gpu.mig_mode for gpu in node.gpus):
        report = _report_under_mig(config, node, node.job, deadline)
    elif node.slurm_order is None or not node.slurm_order.certain:
        text = "no deep check: gres.conf does not tell which GPUs are the job's; set [gate] slurm_gpu_order"
        report = _report(Status.UNKNOWN, text)
    elif any(node.is_in_use(gpu) for gpu in gpus):
        report = _report(Status.SKIP, "no deep check: the job shares a GPU with another")
    else:
        report = deep_report(config, [gpu.address for gpu in gpus], deadline)
    findings = (*report.findings, *wrong_results.latch(report.findings))
    return tuple(finding._replace(job=node.job.id) for finding in findings)


def _report_under_mig(config: Config, node: Snapshot, job: Job, deadline: float) -> Report:
    """Slurm's numbers name slices and not GPUs, so only names in the job's variables tell which it has."""
    if not programs.chooses_by_name(os.environ):
        return _report(Status.SKIP, "no deep check: under MIG, Slurm must name the job's devices by UUID")
    if any(other.id != job.id and set(other.gpus) & set(job.gpus) for other in node.running_jobs):
        return _report(Status.SKIP, "no deep check: the job shares a GPU with another")
    return _run_deep(config, [], dict(os.environ), deadline)


def deep_report(config: Config, gpu_addresses: Sequence[str], deadline: float) -> Report:
    """A short `gpucheck deep` on those GPUs alone. What goes wrong with the tool is `unknown`."""
    if not gpu_addresses:  # to `deep`, no list means every GPU, other jobs' too
        return _report(Status.SKIP, "the job asked for a deep check, but holds no GPU here")
    # Slurm's list is of its own indices, and would hide GPUs that we name by address.
    env = programs.without_gpu_choice(os.environ)
    return _run_deep(config, [f"--gpus={','.join(gpu_addresses)}"], env, deadline)


def _run_deep(config: Config, options: Sequence[str], env: Mapping[str, str], deadline: float) -> Report:
    settings = config.section(JobSettings)
    beside_the_hook = os.path.join(os.path.dirname(os.path.realpath(sys.argv[0])), "gpucheck")
    command = [
        config.section(SweeperSettings).command or beside_the_hook,
        "deep",
        "--json",
        f"--checks={','.join(settings.deep_checks)}",
        *options,
        f"--duration={settings.deep_seconds}",
    ]
    try:
        output = _output_by(deadline - _SECONDS_TO_STOP, command, env)
    except subprocess.TimeoutExpired:
        return _report(Status.UNKNOWN, "the job's deep check did not finish in the prolog's time")
    except OSError as error:
        return _report(Status.UNKNOWN, f"the job's deep check could not start: {error}")
    try:
        return Report.from_json(json.loads(output))
    except (KeyError, TypeError, ValueError):
        return _report(Status.UNKNOWN, f"the job's deep check gave no report: {one_line(output, 200)!r}")


def _output_by(deadline: float, command: list[str], env: Mapping[str, str]) -> str:
    """Output goes to a file, so that a worker stuck in the driver holds no pipe of ours or Slurm's."""
    quiet = subprocess.DEVNULL
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        child = subprocess.Popen(
            command, stdin=quiet, stdout=output, stderr=quiet, env=env, start_new_session=True
        )
        try:
            child.wait(max(0.0, deadline - time.monotonic()))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_SECONDS_TO_STOP)
        output.seek(0)
        return output.read()


def _report(status: Status, message: str) -> Report:
    return Report(node_name(), (Finding("deep", status, message),))
