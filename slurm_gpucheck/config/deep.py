"""The `[deep]` table."""

from typing import Any

from slurm_gpucheck.config.schema import Section, setting
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.results import Action


class DeepCommand(Section):
    """A site's deep check that is a plain command. Exit 0 passes, 1 warns, 2 fails, all else is unknown."""

    table = "deep.commands.NAME"

    command: tuple[str, ...] = setting((), "The program and its arguments. No shell is involved.")
    action: str = setting("inspect", "The action of a failure.", choices=[a.value for a in Action][1:])
    gpus: bool = setting(
        False, "Whether it tests GPUs: then a busy GPU makes it `unknown`, and a node with none skips it."
    )
    timeout_seconds: float = setting(600.0, "Past this it is ended, and is `unknown`.", least=0.1, most=86400)

    def verify(self, where: str) -> None:
        if not self.command:
            raise ConfigError(f"{where}.command is missing: give the program and its arguments as a list")


class DeepSettings(Section):
    table = "deep"

    quick_seconds: float = setting(4.0, "Seconds of `compute` at level `quick`.", least=0.1, most=86400)
    full_seconds: float = setting(600.0, "Seconds of load at level `full`.", least=0.1, most=86400)
    hold_seconds: float = setting(30.0, "At `full`, memory holds a pattern for up to this long.", most=3600)
    silence_seconds: float = setting(60.0, "A GPU that does nothing for this long has hung.", least=1)
    peer_percent: float = setting(
        20.0, "A GPU this far below the median of the node's others is slow.", least=1, most=99
    )
    corrected_ecc_limit: int = setting(
        100, "This many corrected ECC errors under load fail a GPU. Fewer warn.", least=1
    )
    dcgm_level: int = setting(1, "`dcgmi diag -r` at level `quick`.", least=1, most=4)
    dcgm_full_level: int = setting(3, "`dcgmi diag -r` at level `full`.", least=1, most=4)
    checks: dict[str, Any] = setting({}, "A table for each deep check that has settings.", item=object)
    commands: dict[str, Any] = setting({}, "A table for each deep check that is a command.", item=object)
