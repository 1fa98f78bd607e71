"""The config for a hook: the file, or if that is broken, the last version of it that loaded."""

from contextlib import suppress
from typing import Any

from slurm_gpucheck import config as config_file
from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import verify_host_lists
from slurm_gpucheck.model.errors import ConfigError, GpucheckError
from slurm_gpucheck.node import state
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.vendors.registry import ON_DEMAND

_FILE = "config.json"
_NOT_YET_NEEDED = frozenset(ON_DEMAND)  # their checks are loaded only if the config names one


def load() -> tuple[Config, str | None]:
    """The config, and what is wrong with the file. Raises ConfigError if no version of it ever loaded."""
    path = config_file.config_path()
    kept = _kept(path)
    try:
        text = config_file.read(path)
        if kept and kept["text"] == text:  # which also spares a hook the TOML parser
            return Config(kept["tables"], path), None
        config = Config(config_file.parse(text, path), path)
        Runner(config, _NOT_YET_NEEDED)
        config.verify_scopes()
        verify_host_lists(config.profiles, path)
        config = config.for_node(node_name())  # kept in this form, so later hooks expand no host list
        Runner(config, _NOT_YET_NEEDED)
    except ConfigError as error:
        if kept is None:
            raise
        return Config(kept["tables"], path), str(error)
    with suppress(OSError, TypeError):  # JSON has no dates
        state.write_file(_FILE, {"path": path, "text": text, "tables": config.tables})
    return config, None


def _kept(path: str) -> dict[str, Any] | None:
    try:
        kept = state.read_file(_FILE)
        is_whole = isinstance(kept["text"], str) and isinstance(kept["tables"], dict)
        return kept if is_whole and kept["path"] == path else None
    except (OSError, GpucheckError, *state.DAMAGED):
        return None
