"""Where things are, and what this node is called."""

import os

DEFAULT_CONFIG = "/etc/slurm-gpucheck/config.toml"
DEFAULT_STATE_DIR = "/var/lib/slurm-gpucheck"
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DATA_DIR = os.path.join(os.path.dirname(os.path.dirname(__file__)), "data")


def state_dir() -> str:
    return os.environ.get("GPUCHECK_STATE_DIR") or DEFAULT_STATE_DIR


def node_state_dir() -> str:
    """By Slurm's name for the node, as nodes may share the state's folder."""
    return f"{state_dir()}/nodes/{node_name()}"


def rooted(path: str) -> str:
    """A path under /sys, /proc or /dev, moved below GPUCHECK_ROOT."""
    return os.environ.get("GPUCHECK_ROOT", "").rstrip("/") + path


def located(path: str) -> str:
    """A path that a host rule names. Below GPUCHECK_ROOT, if it is there or is one of the kernel's."""
    moved = rooted(path)
    if moved == path or path.startswith(("/sys/", "/proc/")) or os.path.lexists(moved):
        return moved
    return path


def search_path() -> str:
    """Slurm gives hooks no PATH, and a job's may lack the folders of root's programs."""
    return ":".join(filter(None, (os.environ.get("PATH"), _SYSTEM_PATH)))


def find_program(name: str, path: str = "") -> str | None:
    """As shutil.which, which is slow to import."""
    candidates = (
        [name] if "/" in name else [f"{folder}/{name}" for folder in (path or search_path()).split(":")]
    )
    return next((file for file in candidates if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def node_name() -> str:
    """Slurm's name for this node inside a hook or a job, else the short host name."""
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
