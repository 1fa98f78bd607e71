"""`gpucheck install`."""

import os
import time
from pathlib import Path

import click

from slurm_gpucheck import config as config_file
from slurm_gpucheck.cli.output import json_option, print_json, print_line
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.model.errors import ConfigError, SlurmError
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.setup import slurm_conf
from slurm_gpucheck.setup.layout import Layout
from slurm_gpucheck.slurm.runner import Runner

SECONDS_FOR_SLURM = 5
FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.option("--prefix", type=FOLDER, default="/", help="Put every file below this folder.")
@click.option("--state-dir", type=FOLDER, help="Keep state here, such as on local disk with a shared prefix.")
@json_option
def install(prefix: Path, state_dir: Path | None, as_json: bool) -> None:
    """Lay out the hooks, config and systemd unit, and print the lines for slurm.conf.

    It overwrites no config and changes nothing of Slurm's. Run it again after an upgrade.
    """
    from slurm_gpucheck.setup.install import Installer

    layout = Layout(Path(os.path.abspath(prefix)), Path(os.path.abspath(state_dir)) if state_dir else None)
    runner = Runner(_slurm_settings(layout), time.monotonic() + SECONDS_FOR_SLURM)
    conf = runner.environment().get("SLURM_CONF")
    installer = Installer(layout, _slurm_bin(runner), conf and os.path.abspath(conf))
    steps = installer.run()
    site = _site_settings(runner)
    example = installer.filled("etc", "slurm.conf.example")
    lines = list(slurm_conf.merged_lines(example, site or slurm_conf.SiteSettings()))
    plugstack = installer.filled("etc", "plugstack.conf.example").splitlines()[-1]
    if as_json:
        files = [step._asdict() for step in steps]
        print_json({"schema": SCHEMA, "files": files, "slurm_conf": lines, "plugstack_conf": plugstack})
        return
    for step in steps:
        print_line(f"{step.outcome:8}", step.path, *([f"({step.note})"] if step.note else []))
    merging = "they include your present values" if site else "Slurm did not answer, so merge them with yours"
    _print_block(f"Put these lines in slurm.conf, then run `scontrol reconfigure` ({merging}):", lines)
    _print_block("For --gpucheck=deep in sbatch, srun and salloc, put this in plugstack.conf:", [plugstack])
    _print_block("Then check the installation, and start the sweeper on one machine:", _next_commands(layout))


def _slurm_settings(layout: Layout) -> SlurmSettings:
    """A broken config must not stand in the way of repairing the rest."""
    try:
        return config_file.load(str(layout.config)).section(SlurmSettings)
    except ConfigError:
        return SlurmSettings()


def _slurm_bin(runner: Runner) -> Path | None:
    try:
        return Path(runner.program("scontrol")).absolute().parent
    except SlurmError:
        return None


def _site_settings(runner: Runner) -> slurm_conf.SiteSettings | None:
    try:
        return slurm_conf.SiteSettings.read(runner) if slurm_conf.is_configured(runner) else None
    except SlurmError:
        return None


def _next_commands(layout: Layout) -> list[str]:
    unit = layout.unit.name if layout.prefix == Path("/") else layout.unit
    source = [f". {layout.etc}/env.sh"] if layout.environment else []
    return [*source, "gpucheck doctor", f"systemctl daemon-reload && systemctl enable --now {unit}"]


def _print_block(heading: str, lines: list[str]) -> None:
    for line in ("", heading, "", *lines):
        print_line(line)
