"""One run of a hook: check, act, log."""

import os
import time

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import GateSettings
from slurm_gpucheck.hook import last_good_config, log, markers
from slurm_gpucheck.hook.main import REQUEUE
from slurm_gpucheck.model.errors import ConfigError, GpucheckError
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.node import fast_checks, job_tracking, journal
from slurm_gpucheck.node.fast_checks import Outcome
from slurm_gpucheck.system.child import Send
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.vendors import Readers

_PRIORITIES = {Status.FAIL: log.ERROR, Status.UNKNOWN: log.ERROR, Status.WARN: log.WARNING}


def run_hook(phase: str, readers: Readers, started: float, deadline: float, send: Send) -> None:
    """Sends lines to print and the exit code. Only a drain that is in place fails a prolog."""
    lines: list[tuple[int, str]] = []
    wait = 0.0
    job = job_tracking.current_job(phase)
    where = f"{node_name()} {phase}" + (f" of job {job.id}" if job else "")

    def say(priority: int, text: str) -> None:
        lines.append((priority, log.line_for(f"{where}: {text}")))
        send(("line", lines[-1][1]))

    try:
        config, config_error = last_good_config.load()
        outcome = _check(config, phase, readers, started + fast_checks.CHECK_SECONDS)
        if outcome is None:
            say(log.NOTICE, "checks skipped, as the job asked")
            return
        if config_error:
            text = f"going on with the last config that loaded: {config_error}"
            stale = Finding("config", Status.WARN, text, Action.CONFIG, evidence=(config_error,))
            outcome = _with_findings(outcome, (stale,))
        report = outcome.report
        for finding in report.findings:
            if finding.status is not Status.SKIP or finding.job:
                priority = _PRIORITIES.get(finding.status, log.NOTICE)
                say(priority, f"{finding.status}: {finding.message} [{finding.check}]")
        _keep_evidence(outcome)
        try:
            has_news = outcome.new_entries or (
                phase == "periodic" and bool(markers.read(markers.UNANNOUNCED))
            )
            has_a_fault = bool(report.failures) or any(finding.observed for finding in report.findings)
            if has_news or has_a_fault or markers.read(markers.PUBLISHED):
                from slurm_gpucheck.hook.verdict import Verdict  # the healthy path never loads Slurm's side

                verdict = Verdict(config, phase, job, deadline, say, lambda: send(("exit", REQUEUE)))
                verdict.act_on(report, has_news)
            _show_blindness(config, phase, _gap_in(config, outcome), deadline)
        finally:
            if "metrics" in config.tables:
                from slurm_gpucheck.hook.textfile import write_textfile

                write_textfile(config, report, phase, time.monotonic() - started)
        if job and phase == "epilog" and _job_has_failed() and not report.failures:
            from slurm_gpucheck.hook import failed_job

            if wait := failed_job.seconds_to_wait(config, os.environ, deadline):
                say(log.NOTICE, f"the job's failure may be this node's; waiting {wait:.0f} s for the sweeper")
    except GpucheckError as error:
        say(log.ERROR, f"unknown: {error}")
        if isinstance(error, ConfigError):
            _show_blindness(Config(), phase, Finding("config", Status.UNKNOWN, str(error)), deadline)
    finally:
        if lines:
            log.to_syslog(lines)
    if wait:
        time.sleep(wait)


def _job_has_failed() -> bool:
    """A batch script can exit with 0 after its step has failed."""
    return any(os.environ.get(name, "0") != "0" for name in ("SLURM_JOB_EXIT_CODE", "SLURM_JOB_DERIVED_EC"))


def _keep_evidence(outcome: Outcome) -> None:
    if any(finding.status is Status.FAIL or finding.observed for finding in outcome.report.findings):
        from slurm_gpucheck.node import evidence

        evidence.save_failure(outcome.snapshot)


def _gap_in(config: Config, outcome: Outcome) -> Finding | None:
    """The first check that could not look. Just after a boot, links that are still starting are no gap."""
    if outcome.snapshot.uptime < config.section(GateSettings).boot_grace_seconds:
        return None
    return next((f for f in outcome.report.findings if f.status is Status.UNKNOWN and not f.job), None)


def _show_blindness(config: Config, phase: str, gap: Finding | None, deadline: float) -> None:
    """Some checks run only in the periodic hook, so no other hook can end a blindness that it has found."""
    found_in = markers.read(markers.BLIND)
    has_begun = gap is not None and not found_in
    has_ended = gap is None and bool(found_in) and (found_in != "periodic" or phase == "periodic")
    if has_begun or has_ended:
        from slurm_gpucheck.hook import blindness

        blindness.show(config, phase, gap, deadline)


def _check(config: Config, phase: str, readers: Readers, deadline: float) -> Outcome | None:
    """The fast checks, and what only a hook adds to them. None if the job may skip them, and asks to."""
    request = None
    if "SPANK_GPUCHECK" in os.environ or "gpucheck=" in os.environ.get("SLURM_JOB_COMMENT", "").lower():
        from slurm_gpucheck.hook import job_request

        request = job_request.requested(config, os.environ)
    if request == "skip":
        return None
    outcome = fast_checks.run_checks(config, phase, readers=readers, deadline=deadline)
    node = outcome.snapshot
    if config.section(GateSettings).prove_boots and not outcome.report.failures:
        from slurm_gpucheck.node import boot_proof

        outcome = _with_findings(outcome, tuple(boot_proof.missing(node)))
    if request == "deep" and phase == "prolog" and not outcome.report.failures:
        outcome = _with_findings(outcome, job_request.deep_findings(config, node, deadline))
    return outcome


def _with_findings(outcome: Outcome, more: tuple[Finding, ...]) -> Outcome:
    new_entries = journal.add(outcome.snapshot.boot_id, outcome.snapshot.phase, more)
    report = outcome.report._replace(findings=outcome.report.findings + more)
    return outcome._replace(report=report, new_entries=outcome.new_entries or new_entries)
