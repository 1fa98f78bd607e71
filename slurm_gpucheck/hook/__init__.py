"""What Slurm runs: a deadline around the fast checks and the drain."""
