"""The config and the Slurm connection, as commands get them."""

from slurm_gpucheck.api.context import connect as connect
from slurm_gpucheck.api.context import load_config as load_config
