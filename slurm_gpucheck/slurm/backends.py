"""Connecting to Slurm, and choosing the sweeper's back end."""

from collections.abc import Callable

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.runner import Runner


def connect(config: Config, deadline: float | None = None) -> CommandSlurm:
    """Slurm through its commands. `deadline`, on the monotonic clock, bounds all calls together."""
    return CommandSlurm(Runner(config.section(SlurmSettings), deadline))


def choose(config: Config, lock: int | None, say: Callable[[str], None]) -> CommandSlurm:
    """The back end that `[sweeper] backend` asks for. Each of its calls inherits the file `lock`."""
    import importlib.util  # hooks use `connect`, and need none of these

    from slurm_gpucheck.config.sweeper import SweeperSettings
    from slurm_gpucheck.slurm.library import LibrarySlurm

    runner = Runner(config.section(SlurmSettings), lock=lock)
    wanted = config.section(SweeperSettings).backend
    if wanted == "commands":
        why = "as configured"
    elif wanted == "auto" and not importlib.util.find_spec("pyslurm"):
        why = "as pyslurm is not installed"
    else:
        library = LibrarySlurm(runner, say)
        try:
            say(f"talking to Slurm through pyslurm {library.version()}")
            return library
        except SlurmError as error:
            if wanted == "pyslurm":
                raise
            why = f"as {error}"
    say(f"talking to Slurm through its commands, {why}")
    return CommandSlurm(runner)
