"""Choosing the sweeper's back end."""

import importlib.util
from collections.abc import Callable

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.library import LibrarySlurm
from slurm_gpucheck.slurm.runner import Runner


def choose(config: Config, lock: int | None, say: Callable[[str], None]) -> CommandSlurm:
    runner, wish = Runner(config.section(SlurmSettings), lock=lock), config.section(SweeperSettings).backend
    why = "as configured" if wish == "commands" else "as pyslurm is not installed"
    if wish == "pyslurm" or (wish == "auto" and importlib.util.find_spec("pyslurm")):
        try:
            library = LibrarySlurm(runner)
            say(f"talking to Slurm through pyslurm {library.version()}")
            return library
        except SlurmError as error:
            if wish == "pyslurm":
                raise
            why = f"as {error}"
    say(f"talking to Slurm through its commands, {why}")
    return CommandSlurm(runner)
