"""The config and the Slurm connection, as commands get them."""

from slurm_gpucheck import config as config_file
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.runner import Runner


def load_config() -> Config:
    """The whole config, validated."""
    return config_file.load()


def connect(config: Config) -> CommandSlurm:
    return CommandSlurm(Runner(config.section(SlurmSettings)))
