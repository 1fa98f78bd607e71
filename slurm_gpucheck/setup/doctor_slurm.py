"""Do Slurm's settings let the hooks work?"""

import os
from collections.abc import Iterator

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.jobs import JobSettings
from slurm_gpucheck.setup.conf_lines import FORCED_REQUEUE_RELEASE
from slurm_gpucheck.setup.diagnosis import AS_ROOT, REINSTALL, Diagnosis, fault, good, skipped, warning
from slurm_gpucheck.setup.doctor_hooks import diagnose_hooks
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.site_config import SiteConfig
from slurm_gpucheck.system.locations import node_name

OLDEST_RELEASE = (22, 5)
HOOK_SECONDS = 30  # the scripts end the hook program after 28
_TIMEOUT_KEYS = ("PrologEpilogTimeout", "PrologTimeout", "EpilogTimeout", "HealthCheckTimeout")


def diagnose_slurm(config: Config, slurm: Slurm, site: SiteConfig, has_gpus: bool) -> Iterator[Diagnosis]:
    yield _release(site)
    yield from diagnose_hooks(site)
    yield from prolog_flags(site)
    yield from requeue(site)
    yield from _timeouts(site)
    yield _right_to_drain(site)
    yield _node_name(slurm, has_gpus)
    yield _plugin(config, slurm)


def may_administer(site: SiteConfig) -> bool:
    """Root and SlurmUser always may. Others need an AdminLevel, which only accounting knows."""
    return os.geteuid() in (0, site.number("SlurmUser"))


def _release(site: SiteConfig) -> Diagnosis:
    version = site.text("SLURM_VERSION")
    if site.release < OLDEST_RELEASE:
        return fault("slurm", f"Slurm {version} is too old", "upgrade to Slurm 22.05 or later")
    return good("slurm", f"Slurm {version} answers")


def prolog_flags(site: SiteConfig) -> list[Diagnosis]:
    problems = []
    wanted = "Alloc,DeferBatch"
    missing = site.lacks("PrologFlags", wanted)
    if missing:
        message = (
            f"PrologFlags lacks {' and '.join(missing)}: a job can start before all its nodes have passed"
        )
        problems.append(warning("prolog-flags", message, site.line_with("PrologFlags", wanted)))
    if site.has("PrologFlags", "RunInJob"):
        message = (
            "PrologFlags has RunInJob, which runs the prolog and epilog in the job's cgroup: "
            "under ConstrainDevices they cannot check the node's other GPUs"
        )
        problems.append(warning("prolog-flags", message, site.line_without("PrologFlags", "RunInJob")))
    return problems or [good("prolog-flags", f"PrologFlags has {wanted}")]


def requeue(site: SiteConfig) -> list[Diagnosis]:
    problems = []
    if site.number("JobRequeue") == 0 and not site.has("PrologFlags", "ForceRequeueOnFail"):
        can_force = site.release >= FORCED_REQUEUE_RELEASE
        fix = site.line_with("PrologFlags", "ForceRequeueOnFail") if can_force else "JobRequeue=1"
        message = "JobRequeue is 0: a batch job that meets a faulty node fails, and is not run elsewhere"
        problems.append(warning("requeue", message, fix))
    no_hold = "nohold_on_prolog_fail"
    if not site.has("SchedulerParameters", no_hold):
        message = f"SchedulerParameters lacks {no_hold}: a job that meets a faulty node is held"
        problems.append(warning("requeue", message, site.line_with("SchedulerParameters", no_hold)))
    return problems or [good("requeue", "a batch job that meets a faulty node is run elsewhere")]


def _timeouts(site: SiteConfig) -> list[Diagnosis]:
    problems = []
    for key in _TIMEOUT_KEYS:
        seconds = site.number(key)
        if seconds and seconds < HOOK_SECONDS:
            harm = "Slurm would end a hook that waits on a hung driver, and lose its reason"
            problems.append(fault("timeouts", f"{key} is {seconds} s: {harm}", f"{key}={2 * HOOK_SECONDS}"))
    if site.values("HealthCheckProgram") and not site.number("HealthCheckInterval"):
        message = "HealthCheckInterval is 0, so HealthCheckProgram never repeats"
        problems.append(warning("timeouts", message, "HealthCheckInterval=300"))
    return problems or [good("timeouts", f"Slurm gives hooks at least {HOOK_SECONDS} s")]


def _right_to_drain(site: SiteConfig) -> Diagnosis:
    if site.number("SlurmdUser") not in (None, 0, site.number("SlurmUser")):
        message = f"hooks run as {site.text('SlurmdUser')}, who may not drain nodes"
        return fault("right-to-drain", message, "SlurmdUser=root")
    if not may_administer(site):
        message = "hooks may drain nodes, but you are neither root nor SlurmUser, as the sweeper must be"
        return warning("right-to-drain", message, AS_ROOT)
    return good("right-to-drain", "hooks and this user may drain and resume nodes")


def _node_name(slurm: Slurm, has_gpus: bool) -> Diagnosis:
    """Hooks get the name from slurmd. Commands run by hand take the host's, and must find the same state."""
    name = node_name()
    if slurm.nodes([name]):
        return good("node-name", f"Slurm knows this machine as {name}")
    aliases = slurm.names_of_this_host()
    if aliases:
        message = f"Slurm calls this machine {aliases[0]}, but commands run by hand would call it {name}"
        return warning("node-name", message, f"export SLURMD_NODENAME={aliases[0]}")
    if has_gpus:
        message = f"this machine has GPUs, but no partition has a node {name}"
        return warning("node-name", message, f"NodeName=NAME NodeHostname={name} ...")
    return skipped("node-name", f"{name} is not a compute node: run doctor on one too")


def _plugin(config: Config, slurm: Slurm) -> Diagnosis:
    jobs = config.section(JobSettings)
    if slurm.has_job_option("--gpucheck"):
        return good("plugin", "sbatch has --gpucheck")
    if jobs.allow_deep or jobs.allow_skip:
        cause = "the plugin is not in plugstack.conf, or is for another Slurm release"
        return skipped("plugin", f"sbatch has no --gpucheck: {cause}; jobs can ask by --comment", REINSTALL)
    return skipped("plugin", "not loaded, and [jobs] allows no requests")
