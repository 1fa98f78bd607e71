"""The config and the Slurm connection, as commands get them."""

import os
from typing import TYPE_CHECKING

from slurm_gpucheck import config as config_file
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.config.profiles import for_host
from slurm_gpucheck.model.errors import ConfigError, GpucheckError
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.runner import Runner

if TYPE_CHECKING:
    from slurm_gpucheck.history.reader import HistoryReader


def load_config() -> Config:
    """The whole config, validated: also the parts that a hook reads only when it needs them."""
    config = config_file.load()
    if config.checks or config.xid or config.sxid or config.commands:
        from slurm_gpucheck.checks.runner import Runner as CheckRunner

        CheckRunner(config)
    try:
        for name, profile in config.profiles.items():
            for_host({name: profile}, "")
            if profile.storage:
                presets, where = dict(profile.storage), f"profiles.{name}.storage"
                config_file.section_class("ingest")(presets.pop("ingest", {}), f"{where}.ingest")
                config_file.section_class("storage")(presets, where)
    except ConfigError as error:
        raise ConfigError(f"{config.path}: {error}") from None
    return config


def connect(config: Config) -> CommandSlurm:
    return CommandSlurm(Runner(config.section(SlurmSettings)))


def open_history() -> "HistoryReader":
    """For reviewing, which goes on from Slurm alone if the history cannot be read."""
    from slurm_gpucheck.cli.output import notice
    from slurm_gpucheck.history.reader import HistoryReader

    try:
        return HistoryReader()
    except GpucheckError as error:
        notice(f"going on without the history: {error}")
        return HistoryReader(os.path.join(os.devnull, "none"))
