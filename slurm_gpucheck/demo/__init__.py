"""The whole loop on a private, real Slurm with simulated GPUs."""
