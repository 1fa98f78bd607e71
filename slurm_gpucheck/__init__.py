"""A health gate for Slurm GPU clusters."""

__version__ = "0.3.1"
