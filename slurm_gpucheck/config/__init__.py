"""The config file: loading it, and its tables by type."""

import os
import sys
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from slurm_gpucheck.config import toml
from slurm_gpucheck.config.general import SiteCommand, TopLevel
from slurm_gpucheck.config.host import parse_rules
from slurm_gpucheck.config.profiles import Profile, resolve
from slurm_gpucheck.config.schema import Section, entries
from slurm_gpucheck.model.errors import ConfigError, GpucheckError
from slurm_gpucheck.model.text import suggestion
from slurm_gpucheck.system.files import MIB, read_text
from slurm_gpucheck.system.locations import DEFAULT_CONFIG

S = TypeVar("S", bound=Section)

# Table -> module and class. A hook imports a module only if the file has its table.
SECTIONS = {
    "gate": "general.GateSettings",
    "slurm": "general.SlurmSettings",
    "jobs": "jobs.JobSettings",
    "breaker": "breaker.BreakerSettings",
    "metrics": "operations.MetricsSettings",
    "notify": "operations.NotifySettings",
    "sweeper": "sweeper.SweeperSettings",
    "racks": "racks.RackSettings",
    "watch": "watch.WatchSettings",
    "job_diagnosis": "job_diagnosis.JobDiagnosisSettings",
    "deep": "deep.DeepSettings",
    "scan": "scan.ScanSettings",
    "storage": "storage.StorageSettings",
    "ingest": "storage.IngestSettings",
    "baseline": "baseline.BaselineSettings",
}
_NAMED_TABLES = ("profiles", "checks", "commands", "host", "nodes", "xid", "sxid")


def section_class(table: str) -> type[Section]:
    module, _, name = f"{__name__}.{SECTIONS[table]}".rpartition(".")
    __import__(module)
    return cast(type[Section], getattr(sys.modules[module], name))


class Config:
    """A validated config. `checks`, `xid` and `sxid` are validated by the checks that own them."""

    def __init__(self, tables: Mapping[str, Any] | None = None, path: str = "config") -> None:
        self.path = path
        try:
            self.tables = dict(entries(tables or {}, ""))
            self._validate()
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None

    def _validate(self) -> None:
        valid = [*TopLevel.declared(), *SECTIONS, *_NAMED_TABLES]
        for key in self.tables:
            if key not in valid:
                raise ConfigError(f"unknown key {key!r:.80}; {suggestion(key, valid)}")
        top = TopLevel({key: self.tables[key] for key in TopLevel.declared() if key in self.tables})
        self.mode, self.default_profile = top.mode, top.profile.lower()
        self._sections = {key: section_class(key)(self.tables[key]) for key in self.tables if key in SECTIONS}
        self.checks, self.xid, self.sxid = self._named("checks"), self._named("xid"), self._named("sxid")
        self.commands = {n: SiteCommand(t, f"commands.{n}") for n, t in self._named("commands").items()}
        self.host_rules = tuple(parse_rules(self.tables.get("host", {}), "host"))
        site = self._named("profiles")
        self.profiles: dict[str, Profile] = {name: resolve(name, site, "profiles") for name in site}
        if self.default_profile not in ("", "auto", *site):
            self.profiles[self.default_profile] = resolve(self.default_profile, site, "profile")

    def _named(self, key: str) -> dict[str, Any]:
        table = self.tables.get(key, {})
        values = [value for _, value in entries(table, key)]
        return {name.strip().lower(): value for name, value in zip(table, values, strict=True)}

    def verify_scopes(self) -> None:
        """Raises ConfigError for a bad host list in a rule or a command, which loading does not notice."""
        of_profiles = (rule for profile in self.profiles.values() for rule in profile.host_rules)
        known: dict[str, bool] = {}
        for scoped in (*self.commands.values(), *self.host_rules, *of_profiles):
            try:
                scoped.applies_to("", "", known)
            except ConfigError as error:
                raise ConfigError(f"{self.path}: {error}") from None

    def for_node(self, name: str) -> "Config":
        """With the `[nodes]` tables that name the node applied, and no `[nodes]` left."""
        if "nodes" not in self.tables:
            return self
        from slurm_gpucheck.config.by_node import NodeConfigs

        return NodeConfigs(self).of(name)

    def section(self, kind: type[S]) -> S:
        """That table's settings, or its defaults."""
        return cast(S, self._sections.get(kind.table) or kind())


def config_path() -> str:
    return os.environ.get("GPUCHECK_CONFIG") or DEFAULT_CONFIG


def load(path: str | None = None) -> Config:
    """The config at `path` or GPUCHECK_CONFIG. Only the default path may be absent."""
    path = path or config_path()
    return Config(parse(read(path), path), path)


def read(path: str) -> str:
    if path == DEFAULT_CONFIG and not os.path.lexists(path):
        return ""
    try:
        return read_text(path, MIB)
    except GpucheckError as error:
        raise ConfigError(str(error)) from None


def parse(text: str, path: str) -> dict[str, Any]:
    try:
        return toml.parse(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None
