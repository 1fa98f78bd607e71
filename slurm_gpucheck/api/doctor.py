"""Finding out whether an installation will work."""

import shlex
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.config import Config, config_path
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.errors import ConfigError, SlurmError
from slurm_gpucheck.model.results import Report, Status
from slurm_gpucheck.node.fast_checks import read_node
from slurm_gpucheck.review.fleet import read_fleet
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.setup import doctor_fleet, doctor_job, doctor_node, doctor_slurm, doctor_sweeper
from slurm_gpucheck.setup.diagnosis import AS_ROOT, Diagnosis, fault, good, skipped
from slurm_gpucheck.system.locations import node_name

_REACH_SLURM = 'scontrol ping  # if that works, set [slurm] bin_dir, or [slurm] conf = "/path/to/slurm.conf"'


class DoctorResult(NamedTuple):
    node: str  # where it ran
    diagnoses: tuple[Diagnosis, ...]

    @property
    def report(self) -> Report:
        return Report(self.node, tuple(diagnosis.finding for diagnosis in self.diagnoses))

    @property
    def status(self) -> Status:
        return self.report.status

    def to_json(self) -> dict[str, Any]:
        findings = [diagnosis.finding.to_json() | {"fix": diagnosis.fix} for diagnosis in self.diagnoses]
        return self.report.to_json() | {"findings": findings}


def doctor(*, test_job: bool = True, config: Config | None = None) -> DoctorResult:
    """Examines the config, Slurm's settings and this machine. Each problem comes with its fix.

    With `test_job`, it also reserves up to three idle nodes of each kind for some seconds, and starts
    a job there as the sweeper would. That job puts no load on the GPUs.
    """
    try:
        config = config or load_config()
        diagnoses = [good("config", f"{config.path} is valid; the default mode is {config.mode}")]
    except ConfigError as error:
        config = Config()
        diagnoses = [fault("config", str(error), f"$EDITOR {shlex.quote(config_path())}")]
    node = read_node(config)
    try:
        for diagnosis in _diagnose_cluster(config, doctor_node.has_gpus(node), test_job):
            diagnoses.append(diagnosis)
    except SlurmError as error:
        diagnoses.append(fault("slurm", str(error), _REACH_SLURM))
    diagnoses.append(doctor_sweeper.diagnose_history())
    diagnoses.extend(doctor_node.diagnose_node(config, node))
    return DoctorResult(node_name(), tuple(diagnoses))


def _diagnose_cluster(config: Config, has_gpus: bool, test_job: bool) -> Iterator[Diagnosis]:
    slurm = connect(config)
    site = slurm.site_config()
    yield from doctor_slurm.diagnose_slurm(config, slurm, site, has_gpus)
    nodes = slurm.nodes()
    yield from doctor_sweeper.diagnose_sweeper(config.section(SweeperSettings), slurm, site, nodes)
    with OptionalHistory() as history:
        fleet = read_fleet(config, slurm, history, time.time())
    yield from doctor_fleet.diagnose_fleet(fleet)
    if not test_job:
        yield skipped(doctor_job.CHECK, "not tried, as asked")
    elif not doctor_slurm.may_administer(site):
        yield skipped(doctor_job.CHECK, "only root or SlurmUser can try it", AS_ROOT)
    else:
        yield from doctor_job.diagnose_test_jobs(config, slurm, nodes)
