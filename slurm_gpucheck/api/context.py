"""What most API functions start from: the config and the connection to Slurm."""

import os
from typing import TYPE_CHECKING

from slurm_gpucheck import config as config_file
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import for_host
from slurm_gpucheck.model.errors import ConfigError

if TYPE_CHECKING:
    from slurm_gpucheck.slurm.commands import CommandSlurm


_default_path: str | None = None


def use_config_file(path: str | os.PathLike[str]) -> None:
    """Makes `path` the default of `load_config` in this process. Nodes go on reading their own config."""
    global _default_path
    _default_path = os.fspath(path)


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """Reads the config at `path`, or else the one that the commands use.

    All of it is validated, including the parts that a hook reads only when it needs them.
    """
    config = config_file.load(os.fspath(path) if path else _default_path)
    if config.checks or config.xid or config.sxid or config.commands:
        from slurm_gpucheck.checks.runner import Runner

        Runner(config)  # validates those four tables
    config.verify_scopes()
    if "nodes" in config.tables:
        _validate_node_groups(config)
    if "job_diagnosis" in config.tables:
        from slurm_gpucheck.jobs.ended.signatures import Signatures

        Signatures(config)  # validates the patterns
    try:
        _validate_profiles(config)
        _validate_deep_checks(config)
    except ConfigError as error:
        raise ConfigError(f"{config.path}: {error}") from None
    return config


def connect(config: Config) -> "CommandSlurm":
    """Slurm, through its commands. Nothing is called yet."""
    from slurm_gpucheck.slurm import backends

    return backends.connect(config)


def _validate_node_groups(config: Config) -> None:
    from slurm_gpucheck.checks.runner import Runner
    from slurm_gpucheck.config.by_node import NodeConfigs

    for of_group in NodeConfigs(config).of_each_group():
        Runner(of_group)


def _validate_deep_checks(config: Config) -> None:
    """The registry is slow to load, so only a config that names a deep check pays for it."""
    tables = (config.tables.get(name, {}) for name in ("deep", "sweeper"))
    if any(key.strip().lower() in ("checks", "commands") for table in tables for key in table):
        from slurm_gpucheck.deep import registry

        registry.validate(config)


def _validate_profiles(config: Config) -> None:
    for name, profile in config.profiles.items():
        for_host({name: profile}, "")  # validates its host list
        if profile.storage:
            presets = dict(profile.storage)
            where = f"profiles.{name}.storage"
            config_file.section_class("ingest")(presets.pop("ingest", {}), f"{where}.ingest")
            config_file.section_class("storage")(presets, where)
