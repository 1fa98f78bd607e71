"""The whole loop, on a private Slurm with simulated GPUs."""

from collections.abc import Callable

from slurm_gpucheck.demo.story import Step, tell


def demo(on_step: Callable[[Step], None] | None = None) -> list[Step]:
    """Runs the demo and returns its steps. `on_step` hears of each as it happens."""
    steps = []

    def record(step: Step) -> None:
        steps.append(step)
        if on_step:
            on_step(step)

    tell(record)
    return steps
