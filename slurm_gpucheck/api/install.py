"""Laying out the hooks, the config and the sweeper's unit."""

import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from slurm_gpucheck import config as config_file
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import ConfigError, SlurmError
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.setup.conf_lines import merged_lines
from slurm_gpucheck.setup.install import InstalledFile, Installer
from slurm_gpucheck.setup.layout import Layout
from slurm_gpucheck.slurm.backends import connect
from slurm_gpucheck.slurm.site_config import SiteConfig

_SECONDS_FOR_SLURM = 5


class InstallResult(NamedTuple):
    files: tuple[InstalledFile, ...]
    slurm_conf: tuple[str, ...]  # the lines to put there
    slurm_answered: bool  # if so, those lines include the site's present values
    plugstack_conf: str  # the line to put there
    next_commands: tuple[str, ...]
    config_path: str
    mode: str | None  # of the config that is now there; None if it does not load

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "files": [file._asdict() for file in self.files],
            "slurm_conf": list(self.slurm_conf),
            "plugstack_conf": self.plugstack_conf,
            "mode": self.mode,
        }


def install(
    *,
    prefix: str | os.PathLike[str] = "/",
    state_dir: str | os.PathLike[str] | None = None,
    config: Config | None = None,
) -> InstallResult:
    """Writes the hooks, the config and the systemd unit below `prefix`, and gives the lines for slurm.conf.

    It overwrites no config and changes nothing of Slurm's.
    """
    layout = Layout(Path(os.path.abspath(prefix)), Path(os.path.abspath(state_dir)) if state_dir else None)
    slurm = connect(config or _present_config(layout) or Config(), time.monotonic() + _SECONDS_FOR_SLURM)
    try:
        site = slurm.site_config()
    except SlurmError:
        site = None
    installer = Installer(layout, slurm.location())
    files = installer.run()
    lines = merged_lines(installer.filled("etc", "slurm.conf.example"), site or SiteConfig())
    plugstack_line = installer.filled("etc", "plugstack.conf.example").splitlines()[-1]
    present = _present_config(layout)
    return InstallResult(
        files=tuple(files),
        slurm_conf=tuple(lines),
        slurm_answered=site is not None,
        plugstack_conf=plugstack_line,
        next_commands=_next_commands(layout),
        config_path=str(layout.config),
        mode=present.mode if present else None,
    )


def _present_config(layout: Layout) -> Config | None:
    """A broken config must not stand in the way of repairing the rest."""
    try:
        return config_file.load(str(layout.config))
    except ConfigError:
        return None


def _next_commands(layout: Layout) -> tuple[str, ...]:
    unit = layout.unit.name if layout.prefix == Path("/") else layout.unit
    commands = ("gpucheck doctor", f"systemctl daemon-reload && systemctl enable --now {unit}")
    return (f". {layout.etc}/env.sh", *commands) if layout.environment else commands
