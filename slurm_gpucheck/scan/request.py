"""The parameters of a run, which are all that a replay needs."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from slurm_gpucheck.config import Config, section_class
from slurm_gpucheck.config.general import DEEP_CHECKS
from slurm_gpucheck.config.schema import Section, entries
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import suggestion

S = TypeVar("S", bound=Section)
ALIASES = {"gpu": ("memory", "compute", "bandwidth", "dcgm"), "neper": ("net",), "tinymax": ("train",)}
TABLES = ("scan", "storage", "ingest")
# Fault -> the checks that it shows in.
NODE_FAULTS = {
    "slow": ("nccl", "net", "straggler", "train", "storage", "ingest"),
    "corrupt": ("nccl", "straggler", "train"),
}


class Request(NamedTuple):
    checks: tuple[str, ...]
    level: str = "quick"
    duration: float | None = None  # of the GPUs' load
    iterations: int = 1
    counts: tuple[int, ...] = ()  # a sweep's node counts
    tables: dict[str, dict[str, Any]] = {}  # the config's, with the command line's on top
    faults: dict[str, str] = {}  # planted, by node
    insist: tuple[str, ...] = ()  # asked for by name: these run on CPUs too, and on the whole set

    def settings(self, kind: type[S], presets: Mapping[str, Any] | None = None) -> S:
        return kind(dict(entries(presets or {}, kind.table)) | self.tables.get(kind.table, {}))


def check_names(words: Iterable[str]) -> tuple[str, ...]:
    """Lists with commas, in any letter case, with Cluster Health Scanner's names too. In running order."""
    names: set[str] = set()
    for name in filter(None, (part.strip().lower() for word in words for part in word.split(","))):
        if name not in (*DEEP_CHECKS, *ALIASES):
            raise GpucheckError(f"no check {name!r:.40}; {suggestion(name, [*DEEP_CHECKS, *ALIASES])}")
        names.update(ALIASES.get(name, [name]))
    if not names:
        raise GpucheckError(f"--checks is empty: choose from {', '.join(DEEP_CHECKS)}")
    return tuple(check for check in DEEP_CHECKS if check in names)


def tables_of(config: Config) -> dict[str, dict[str, Any]]:
    return {table: dict(entries(config.tables.get(table, {}), table)) for table in TABLES}


def overridden(
    tables: Mapping[str, Mapping[str, Any]], values: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """`values` has keys such as `storage.path`; None leaves one as it is. Raises ConfigError."""
    merged = {table: dict(tables.get(table, {})) for table in TABLES}
    for name, value in values.items():
        table, _, key = name.partition(".")
        if value is not None:
            merged[table][key] = value
    for table, keys in merged.items():
        section_class(table)(keys)
    return merged


def planted(wishes: Iterable[str], checks: Iterable[str], nodes: Iterable[str]) -> dict[str, str]:
    """Each `FAULT:NODE` by node. One that could not show is refused."""
    faults = {}
    for wish in wishes:
        fault, _, node = wish.partition(":")
        if fault not in NODE_FAULTS or node not in nodes:
            raise GpucheckError(
                f"--inject {wish!r:.60}: give slow:NODE or corrupt:NODE, for a node under test"
            )
        if set(NODE_FAULTS[fault]).isdisjoint(checks):
            raise GpucheckError(f"--inject {fault} needs one of the checks {', '.join(NODE_FAULTS[fault])}")
        faults[node] = fault
    return faults
