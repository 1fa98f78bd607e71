"""Comparing nodes' inventories: with the majority of their profile, or with a golden file."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from slurm_gpucheck.config import toml
from slurm_gpucheck.config.schema import entries
from slurm_gpucheck.deep.inventory import FACTS
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.text import suggestion
from slurm_gpucheck.system.files import MIB, read_text

Facts = Mapping[str, str]
NO_PROFILE = "any"
_MODE_NAMES = {
    "persistence": {"0": "off", "1": "on"},
    "compute_mode": {"0": "default", "1": "exclusive_thread", "2": "prohibited", "3": "exclusive_process"},
}


def in_words(facts: Facts) -> dict[str, str]:
    """Nodes give NVML's number for a mode, and a golden file may give either that or its name."""
    return {
        key: ", ".join(_MODE_NAMES.get(key, {}).get(part, part) for part in value.split(", "))
        for key, value in facts.items()
    }


def group_of(facts: Facts) -> str:
    """Without a profile, nodes are compared with those that have the same GPU model."""
    return facts["profile"] or facts["gpu_model"]


def majorities(nodes: Mapping[str, Facts]) -> dict[str, dict[str, str]]:
    """By group, each fact that more than half of its nodes share."""
    groups = defaultdict(list)
    for facts in nodes.values():
        groups[group_of(facts)].append(facts)
    votes = {
        g: {key: Counter(f[key] for f in members).most_common(1)[0] for key in FACTS}
        for g, members in groups.items()
    }
    return {
        g: {key: value for key, (value, count) in own.items() if 2 * count > len(groups[g])}
        for g, own in votes.items()
    }


def differences(facts: Facts, usual: Facts) -> Iterator[Finding]:
    for key in FACTS:
        if key not in usual:
            yield Finding(
                key, Status.WARN, f"{key} is {facts[key]}, and its peers have no majority", Action.CONFIG
            )
        elif facts[key] != usual[key]:
            yield Finding(
                key, Status.WARN, f"{key} is {facts[key]}, most of its peers {usual[key]}", Action.CONFIG
            )


def against_golden(facts: Facts, golden: Mapping[str, Facts]) -> Iterator[Finding]:
    expected = {**golden[NO_PROFILE], **golden.get(group_of(facts).lower(), {})}
    if not expected:
        yield Finding("golden", Status.UNKNOWN, f"the golden file expects nothing of {group_of(facts)}")
    for key, value in expected.items():
        if facts[key].lower() != value.lower():
            yield Finding(key, Status.FAIL, f"{key} is {facts[key]}, expected {value}", Action.CONFIG)


def load_golden(path: str) -> dict[str, dict[str, str]]:
    """TOML: facts for all nodes at the top, and a table for each profile or GPU model."""
    try:
        top = toml.parse(read_text(path, MIB))
    except (ValueError, RecursionError) as error:
        raise GpucheckError(f"{path}: not valid TOML: {error}") from None
    tables = {name.lower(): table for name, table in top.items() if isinstance(table, dict)}
    tables[NO_PROFILE] = {key: value for key, value in top.items() if not isinstance(value, dict)}
    golden = {name: dict(entries(table, path)) for name, table in tables.items()}
    for key, value in (item for table in golden.values() for item in table.items()):
        if key not in FACTS:
            raise GpucheckError(f"{path}: unknown key {key!r:.60}; {suggestion(key, FACTS)}")
        if not isinstance(value, str):
            raise GpucheckError(f"{path}: {key} must be text in quotes, not {value!r:.60}")
    return {name: in_words(table) for name, table in golden.items()}
