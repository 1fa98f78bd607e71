"""The parameters of a run, which are all that a replay needs."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from slurm_gpucheck.config import Config, section_class
from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.config.schema import Section, entries
from slurm_gpucheck.model.errors import ConfigError

S = TypeVar("S", bound=Section)
Tables = dict[str, dict[str, Any]]  # as TOML gives them
LEVELS = ("quick", "full")
TABLES = ("scan", "storage", "ingest")


class Request(NamedTuple):
    checks: tuple[str, ...]
    level: str = "quick"
    duration: float | None = None  # seconds of GPU load, in place of the level's
    iterations: int = 1
    counts: tuple[int, ...] = ()  # a sweep's node counts
    tables: Tables = {}  # the config's, with the command line's on top
    faults: dict[str, str] = {}  # planted, by node
    # The checks that a person asked for by name. They need their tools, run on nodes without GPUs too,
    # and go on from pairs to the whole set.
    named: tuple[str, ...] = ()

    def settings(self, kind: type[S], presets: Mapping[str, Any] | None = None) -> S:
        return kind(dict(entries(presets or {}, kind.table)) | self.tables.get(kind.table, {}))

    def load_seconds(self, config: Config) -> float:
        """How long the GPUs are under load."""
        settings = config.section(DeepSettings)
        return self.duration or (settings.full_seconds if self.level == "full" else settings.quick_seconds)

    def to_json(self) -> dict[str, Any]:
        fields = self._asdict()
        fields["insist"] = fields.pop("named")  # its key in format 1 of parameters.json
        return fields


def tables_of(config: Config) -> Tables:
    return {table: dict(entries(config.tables.get(table, {}), table)) for table in TABLES}


def overridden(tables: Tables, values: Mapping[str, object]) -> Tables:
    """`values` has keys such as `storage.path`; None leaves one as it is. Raises ConfigError."""
    merged = {table: dict(tables.get(table, {})) for table in TABLES}
    for name, value in values.items():
        table, _, key = name.partition(".")
        if table not in merged:
            raise ConfigError(f"{name!r:.60} is no key of the tables {', '.join(TABLES)}")
        if value is not None:
            merged[table][key] = value
    for table, keys in merged.items():
        section_class(table)(keys)  # validates them
    return merged
