"""Comparing nodes' inventories: with the majority of their group, or with a golden file."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from slurm_gpucheck.config import toml
from slurm_gpucheck.config.schema import entries
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.text import suggestion
from slurm_gpucheck.review.inventory import FACTS, Inventory, in_words
from slurm_gpucheck.system.files import MIB, read_text

Facts = dict[str, str]
_SETTINGS_NAMED = 5


class Golden(NamedTuple):
    for_all: Facts
    by_group: dict[str, Facts]  # by profile or GPU model, in lower case


def with_groups(inventories: Mapping[str, Inventory]) -> dict[str, Inventory]:
    """A node whose GPU model is hidden joins those that have the same GPUs on their PCI bus."""
    seen = [each for each in inventories.values() if not each.gpus_hidden and not each.facts["profile"]]
    group_of_ids = {each.gpu_device_ids: each.group for each in seen}
    grouped = dict(inventories)
    for node, inventory in inventories.items():
        if not inventory.group:
            ids = inventory.gpu_device_ids
            grouped[node] = inventory._replace(group=group_of_ids.get(ids, f"GPU {' '.join(ids)}"))
    return grouped


def majorities(inventories: Iterable[Inventory]) -> dict[str, Facts]:
    """By group, each fact on which more than half of the nodes that could read it agree."""
    votes: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for inventory in inventories:
        for key, value in _comparable(inventory):
            votes[inventory.group][key][value] += 1
    usual: dict[str, Facts] = {group: {} for group in votes}
    for group, by_fact in votes.items():
        for key, counts in by_fact.items():
            [(value, count)] = counts.most_common(1)
            if 2 * count > counts.total():
                usual[group][key] = value
    return usual


def differences(inventory: Inventory, usual: Facts, configs: Mapping[str, Facts]) -> Iterator[Finding]:
    """`configs` has the settings behind each value of the fact `config`."""
    for key, value in _to_compare_with(usual, inventory):
        if key not in usual:
            text = f"{key} is {value}, and its peers have no majority"
        elif value == usual[key]:
            continue
        elif key == "config":
            text = (
                f"its config differs from its peers' in {_changed(inventory.settings, configs[usual[key]])}"
            )
        else:
            text = f"{key} is {value}, but {usual[key]} on most of its peers"
        yield Finding(key, Status.WARN, text, Action.CONFIG)


def against_golden(inventory: Inventory, golden: Golden) -> Iterator[Finding]:
    expected = golden.for_all | golden.by_group.get(inventory.group.lower(), {})
    if not expected:
        yield Finding("golden", Status.UNKNOWN, f"the golden file expects nothing of {inventory.group}")
    for key, value in _to_compare_with(expected, inventory):
        if key in expected and value.lower() != expected[key].lower():
            yield Finding(key, Status.FAIL, f"{key} is {value}, expected {expected[key]}", Action.CONFIG)


def load_golden(path: str | os.PathLike[str]) -> Golden:
    """TOML: facts for all nodes at the top, and a table for each profile or GPU model."""
    try:
        document = toml.parse(read_text(path, MIB))
    except (ValueError, RecursionError) as error:
        raise GpucheckError(f"{path}: not valid TOML: {error}") from None
    tables = {name: table for name, table in document.items() if isinstance(table, dict)}
    top = {key: value for key, value in document.items() if key not in tables}
    by_group = {name.lower(): _checked_facts(table, str(path)) for name, table in tables.items()}
    return Golden(_checked_facts(top, str(path)), by_group)


def _checked_facts(table: Mapping[str, object], path: str) -> Facts:
    facts = {}
    for key, value in entries(table, path):
        if key not in FACTS:
            raise GpucheckError(f"{path}: unknown key {key!r:.60}; {suggestion(key, FACTS)}")
        if not isinstance(value, str):
            raise GpucheckError(f"{path}: {key} must be text in quotes, not {value!r:.60}")
        facts[key] = in_words(key, value)
    return facts


def _comparable(inventory: Inventory) -> list[tuple[str, str]]:
    return [(key, value) for key, value in inventory.facts.items() if key in FACTS]


def _to_compare_with(expected: Facts, inventory: Inventory) -> list[tuple[str, str]]:
    """The expected config may give some nodes a mode of their own, and that is no drift."""
    facts = _comparable(inventory)
    if inventory.facts["config"] == expected.get("config"):
        return [(key, value) for key, value in facts if key != "mode"]
    return facts


def _changed(own: Facts, usual: Facts) -> str:
    keys = sorted(key for key in {*own, *usual} if own.get(key) != usual.get(key))
    named = ", ".join(keys[:_SETTINGS_NAMED])
    return f"{named} and {len(keys) - _SETTINGS_NAMED} more" if len(keys) > _SETTINGS_NAMED else named
