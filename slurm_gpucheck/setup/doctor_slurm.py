"""Do Slurm's settings let the gate work?"""

import os
from collections.abc import Iterator

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.config.jobs import JobSettings
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.setup.diagnosis import Diagnosis, fault, good, warning
from slurm_gpucheck.setup.doctor_hooks import REINSTALL, diagnose_hooks
from slurm_gpucheck.setup.slurm_conf import SiteSettings, is_configured
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.runner import Runner
from slurm_gpucheck.system.locations import node_name

OLDEST_RELEASE = (22, 5)
HOOK_SECONDS = 30  # the scripts end the hook program after 28


def diagnose_slurm(config: Config, has_gpus: bool) -> Iterator[Diagnosis]:
    runner = Runner(config.section(SlurmSettings))
    try:
        if not is_configured(runner):
            yield fault("slurm", "no slurm.conf was found", '[slurm] conf = "/path/to/slurm.conf"')
            return
        site = SiteSettings.read(runner)
        yield _release(site)
        yield from diagnose_hooks(site)
        yield from _flags(site)
        yield from _timeouts(site)
        yield _right_to_drain(site)
        yield _node_name(runner, has_gpus)
        yield _plugin(config, runner)
    except SlurmError as error:
        yield fault("slurm", str(error), "scontrol ping  # and see [slurm] bin_dir and conf")


def _release(site: SiteSettings) -> Diagnosis:
    version = site.text("SLURM_VERSION")
    if site.release < OLDEST_RELEASE:
        return fault("slurm", f"Slurm {version} is too old", "upgrade to Slurm 22.05 or later")
    return good("slurm", f"Slurm {version} answers")


def _flags(site: SiteSettings) -> Iterator[Diagnosis]:
    wanted = (
        (
            "prolog-flags",
            "PrologFlags",
            "Alloc,DeferBatch",
            "a job can start before all its nodes have passed",
        ),
        ("requeue", "SchedulerParameters", "nohold_on_prolog_fail", "a job that meets a faulty node is held"),
    )
    for check, key, words, harm in wanted:
        if missing := site.lacks(key, words):
            yield warning(check, f"{key} lacks {' and '.join(missing)}: {harm}", site.line_with(key, words))
        else:
            yield good(check, f"{key} has {words}")


def _timeouts(site: SiteSettings) -> Iterator[Diagnosis]:
    problems = [
        fault(
            "timeouts",
            f"{key} is {seconds} s: Slurm would end a hook that waits on a hung driver, and lose its reason",
            f"{key}={2 * HOOK_SECONDS}",
        )
        for key in ("PrologEpilogTimeout", "PrologTimeout", "EpilogTimeout", "HealthCheckTimeout")
        if (seconds := site.number(key)) and seconds < HOOK_SECONDS
    ]
    if site.values("HealthCheckProgram") and not site.number("HealthCheckInterval"):
        message = "HealthCheckInterval is 0, so HealthCheckProgram never repeats"
        problems.append(warning("timeouts", message, "HealthCheckInterval=300"))
    yield from problems or [good("timeouts", f"Slurm gives hooks at least {HOOK_SECONDS} s")]


def _right_to_drain(site: SiteSettings) -> Diagnosis:
    """Root and SlurmUser always may. Others need an AdminLevel, which only accounting knows."""
    if site.number("SlurmdUser") not in (None, 0, site.number("SlurmUser")):
        message = f"hooks run as {site.text('SlurmdUser')}, who may not drain nodes"
        return fault("right-to-drain", message, "SlurmdUser=root")
    if os.geteuid() not in (0, site.number("SlurmUser")):
        message = "hooks may drain nodes, but you are neither root nor SlurmUser, as the sweeper must be"
        return warning("right-to-drain", message, "sudo gpucheck doctor")
    return good("right-to-drain", "hooks and this user may drain and resume nodes")


def _node_name(runner: Runner, has_gpus: bool) -> Diagnosis:
    """Hooks get the name from slurmd. Commands run by hand take the host's, and must find the same state."""
    name = node_name()
    if CommandSlurm(runner).nodes([name]):
        return good("node-name", f"Slurm knows this machine as {name}")
    if aliases := runner.run("scontrol", "show", "aliases").split():
        message = f"Slurm calls this machine {aliases[0]}, but commands run by hand would call it {name}"
        return warning("node-name", message, f"export SLURMD_NODENAME={aliases[0]}")
    if has_gpus:
        message = f"this machine has GPUs, but no partition has a node {name}"
        return warning("node-name", message, f"NodeName=NAME NodeHostname={name} ...")
    return Diagnosis("node-name", Status.SKIP, f"{name} is not a compute node: run doctor on one too")


def _plugin(config: Config, runner: Runner) -> Diagnosis:
    jobs = config.section(JobSettings)
    if "--gpucheck" in runner.run("sbatch", "--help"):
        return good("plugin", "sbatch has --gpucheck")
    message = "sbatch has no --gpucheck: the plugin is not in plugstack.conf, or is for another Slurm release"
    if jobs.allow_deep or jobs.allow_skip:
        return Diagnosis("plugin", Status.SKIP, f"{message}; jobs can ask by --comment", REINSTALL)
    return Diagnosis("plugin", Status.SKIP, "not loaded, and [jobs] allows no requests")
