"""Talking to Slurm: one interface, and its back ends."""
