"""A health gate for Slurm GPU clusters."""

__version__ = "0.2.0"
