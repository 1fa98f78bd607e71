"""Where an installation's files go."""

import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import slurm_gpucheck
from slurm_gpucheck.system.locations import DEFAULT_CONFIG, DEFAULT_STATE_DIR

PACKAGE = Path(slurm_gpucheck.__file__).parent
# The shipped files spell these paths, and installing rewrites them.
DEFAULT_ETC = str(Path(DEFAULT_CONFIG).parent)
DEFAULT_COMMAND = "/usr/local/bin/gpucheck"
HOOKS = {"Prolog": "prolog", "Epilog": "epilog", "HealthCheckProgram": "healthcheck"}  # by slurm.conf's key
PLUGIN = "spank_gpucheck"


def shipped(folder: str) -> Path:
    """hooks, etc or systemd: inside an installed package, or beside the package in a checkout."""
    share = PACKAGE / "share"
    return (share if share.is_dir() else PACKAGE.parent) / folder


def program(name: str) -> Path:
    """One of our commands, in the environment that is running."""
    running = Path(sys.argv[0]).resolve()
    if running.name == "gpucheck":
        return running.with_name(name)
    return Path(sysconfig.get_path("scripts")) / name  # another program has called the API


@dataclass(frozen=True)
class Layout:
    """A prefix acts as the root folder."""

    prefix: Path = Path("/")
    chosen_state_dir: Path | None = None

    def below(self, path: str) -> Path:
        return self.prefix / path.lstrip("/")

    @property
    def etc(self) -> Path:
        return self.below(DEFAULT_ETC)

    @property
    def config(self) -> Path:
        return self.below(DEFAULT_CONFIG)

    @property
    def hooks(self) -> Path:
        return self.etc / "hooks"

    @property
    def state_dir(self) -> Path:
        return self.chosen_state_dir or self.below(DEFAULT_STATE_DIR)

    @property
    def unit(self) -> Path:
        return self.below("/etc/systemd/system/gpucheck-sweeper.service")

    @property
    def environment(self) -> dict[str, str]:
        """What tells our commands about paths that are not their defaults."""
        paths = {"GPUCHECK_CONFIG": str(self.config), "GPUCHECK_STATE_DIR": str(self.state_dir)}
        return {name: path for name, path in paths.items() if path not in (DEFAULT_CONFIG, DEFAULT_STATE_DIR)}
