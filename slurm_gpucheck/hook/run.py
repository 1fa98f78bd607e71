"""One run of a hook: check, act, log."""

import os
import time

from slurm_gpucheck import config as config_file
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import GateSettings
from slurm_gpucheck.hook import log
from slurm_gpucheck.hook.main import REQUEUE
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.node import fast_checks, journal, state
from slurm_gpucheck.node.fast_checks import Outcome
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.locations import node_name

PUBLISHED = "published"  # a file of the node's state: the verdict that its Comment shows
_PRIORITIES = {Status.FAIL: log.ERROR, Status.UNKNOWN: log.ERROR, Status.WARN: log.WARNING}


def run_hook(phase: str, reader: Child, started: float, deadline: float, send: Send) -> None:
    """Sends lines to print and the exit code. Only a drain that is in place fails a prolog."""
    lines: list[tuple[int, str]] = []
    job = fast_checks.current_job(phase)
    where = f"{node_name()} {phase}" + (f" of job {job.id}" if job else "")

    def say(priority: int, text: str) -> None:
        lines.append((priority, log.line_for(f"{where}: {text}")))
        send(("line", lines[-1][1]))

    try:
        config = config_file.load()
        outcome = _check(config, phase, reader, started + fast_checks.CHECK_SECONDS)
        if outcome is None:
            say(log.NOTICE, "checks skipped, as the job asked")
            return
        report = outcome.report
        for finding in report.findings:
            say(
                _PRIORITIES.get(finding.status, log.NOTICE),
                f"{finding.status}: {finding.message} [{finding.check}]",
            )
        try:
            if any(f.observed for f in report.findings) or report.failures or _has_published():
                from slurm_gpucheck.hook.verdict import Verdict  # the healthy path never loads Slurm's side

                Verdict(config, phase, job, deadline, say, lambda: send(("exit", REQUEUE))).act_on(report)
        finally:
            if "metrics" in config.tables:
                from slurm_gpucheck.hook.textfile import write_textfile

                write_textfile(config, report, phase, time.monotonic() - started)
    except GpucheckError as error:
        say(log.ERROR, f"unknown: {error}")
    finally:
        if lines:
            log.to_syslog(lines)


def _has_published() -> bool:
    return os.path.exists(state.path_of(PUBLISHED))


def _check(config: Config, phase: str, reader: Child, deadline: float) -> Outcome | None:
    """The fast checks, and what only a hook adds to them. None if the job may skip them, and asks to."""
    request = None
    if "SPANK_GPUCHECK" in os.environ or "gpucheck=" in os.environ.get("SLURM_JOB_COMMENT", "").lower():
        from slurm_gpucheck.hook import job_request

        request = job_request.requested(config, os.environ)
    if request == "skip":
        return None
    outcome = fast_checks.run_checks(config, phase, reader=reader, deadline=deadline)
    node = outcome.snapshot
    if config.section(GateSettings).prove_boots and not outcome.report.failures:
        from slurm_gpucheck.node import boot_proof

        outcome = _with_findings(outcome, tuple(boot_proof.missing(node)))
    gpus = node.gpus_of(node.job.gpus) if node.job else ()
    if request == "deep" and phase == "prolog" and node.job and gpus and not outcome.report.failures:
        deep = job_request.deep_report(config, [gpu.address for gpu in gpus], deadline)
        outcome = _with_findings(outcome, tuple(f._replace(job=node.job.id) for f in deep.findings))
    return outcome


def _with_findings(outcome: Outcome, more: tuple[Finding, ...]) -> Outcome:
    new_entries = journal.add(outcome.snapshot.boot_id, outcome.snapshot.phase, more)
    report = outcome.report._replace(findings=outcome.report.findings + more)
    return outcome._replace(report=report, new_entries=outcome.new_entries or new_entries)
