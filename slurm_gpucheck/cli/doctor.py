"""`gpucheck doctor`."""

import shlex
from collections.abc import Iterator

import click

from slurm_gpucheck.cli.output import finish, json_option, print_json, print_line, print_table
from slurm_gpucheck.cli.settings import load_config
from slurm_gpucheck.config import Config, config_path
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.results import Report
from slurm_gpucheck.setup.diagnosis import Diagnosis, fault, good
from slurm_gpucheck.system.locations import node_name


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Find out whether this installation will work, with the line that fixes each problem.

    Run it as root on a compute node, and where the sweeper runs. It changes nothing.
    """
    diagnoses = list(_diagnose())
    report = Report(node_name(), tuple(diagnosis.finding for diagnosis in diagnoses))
    if as_json:
        findings = [diagnosis.finding.to_json() | {"fix": diagnosis.fix} for diagnosis in diagnoses]
        print_json(report.to_json() | {"findings": findings})
    else:
        print_table(("STATUS", "CHECK", "FINDING"), _rows(diagnoses))
        print_line(f"{report.node}:", report.status)
    finish(report.status)


def _diagnose() -> Iterator[Diagnosis]:
    from slurm_gpucheck.node.fast_checks import read_node
    from slurm_gpucheck.setup.doctor_node import diagnose_node, has_gpus
    from slurm_gpucheck.setup.doctor_slurm import diagnose_slurm

    try:
        config = load_config()
        yield good("config", f"{config.path} is valid; mode is {config.mode}")
    except ConfigError as error:
        config = Config()
        yield fault("config", f"hooks check nothing: {error}", f"$EDITOR {shlex.quote(config_path())}")
    node = read_node(config)
    yield from diagnose_slurm(config, has_gpus(node))
    yield from diagnose_node(config, node)


def _rows(diagnoses: list[Diagnosis]) -> Iterator[tuple[object, ...]]:
    for diagnosis in diagnoses:
        yield diagnosis.status, diagnosis.check, diagnosis.message
        if diagnosis.fix:
            yield "", "", f"fix: {diagnosis.fix}"
