"""Where things are, and what this node is called."""

import os

DEFAULT_CONFIG = "/etc/slurm-gpucheck/config.toml"
DEFAULT_STATE_DIR = "/var/lib/slurm-gpucheck"
DATA_DIR = os.path.join(os.path.dirname(os.path.dirname(__file__)), "data")


def state_dir() -> str:
    return os.environ.get("GPUCHECK_STATE_DIR") or DEFAULT_STATE_DIR


def rooted(path: str) -> str:
    """A path under /sys, /proc or /dev, moved below GPUCHECK_ROOT."""
    return os.environ.get("GPUCHECK_ROOT", "").rstrip("/") + path


def node_name() -> str:
    """Slurm's name for this node inside a hook or a job, else the short host name."""
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
