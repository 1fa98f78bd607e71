"""`[nodes.NAME]`: another mode, and other settings of checks, for the nodes of a host list."""

from collections.abc import Mapping
from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.schema import Section, entries, setting
from slurm_gpucheck.model.errors import ConfigError, GpucheckError

TABLE = "nodes"


class NodeGroup(Section):
    table = "nodes.NAME"

    hosts: str = setting("", "A host list of Slurm's node names. Where groups overlap, the later one wins.")
    mode: str = setting("", "The mode of these nodes.", choices=("enforce", "observe"))
    checks: dict[str, Any] = setting({}, "Changes to `[checks]` for them.", item=object)
    commands: dict[str, Any] = setting({}, "Changes to `[commands]` for them.", item=object)
    xid: dict[str, Any] = setting({}, "Changes to `[xid]` for them.", item=object)
    sxid: dict[str, Any] = setting({}, "Changes to `[sxid]` for them.", item=object)

    def verify(self, where: str) -> None:
        if not self.hosts.strip():
            raise ConfigError(f'{where}.hosts is missing: give a host list, such as "n[1-32]"')

    def applied_to(self, tables: Mapping[str, Any]) -> dict[str, Any]:
        changes: dict[str, Any] = {"mode": self.mode}
        changes |= {"checks": self.checks, "commands": self.commands, "xid": self.xid, "sxid": self.sxid}
        return _merged(tables, {key: value for key, value in changes.items() if value})


class NodeConfigs:
    """Each node's own config. Raises ConfigError for a bad `[nodes]` table."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._groups: dict[str, NodeGroup] = {}
        self._members: dict[str, frozenset[str]] = {}
        self._by_groups: dict[tuple[str, ...], Config] = {}
        try:
            for name, table in entries(config.tables.get(TABLE, {}), TABLE):
                self._add_group(name, NodeGroup(table, f"{TABLE}.{name}"))
        except ConfigError as error:
            raise ConfigError(f"{config.path}: {error}") from None

    def _add_group(self, name: str, group: NodeGroup) -> None:
        from slurm_gpucheck.system.hostlist import expand  # slow to import

        declared = set(map(_normal, self.config.commands))
        for command in group.commands:
            if _normal(command) not in declared:
                raise ConfigError(
                    f"{TABLE}.{name}.commands.{command} changes a command that does not exist: "
                    f"declare it as [commands.{command}], where `hosts` limits it to some nodes"
                )
        try:
            self._members[name] = frozenset(expand(group.hosts))
        except GpucheckError as error:
            raise ConfigError(f"{TABLE}.{name}.hosts: {error}") from None
        self._groups[name] = group

    def of(self, node: str) -> Config:
        """It has no `[nodes]` table."""
        if TABLE not in self.config.tables:
            return self.config
        return self._with_groups(tuple(name for name, members in self._members.items() if node in members))

    def of_each_group(self) -> list[Config]:
        """For validation. Their errors name the group."""
        return [self._with_groups((name,)) for name in self._groups]

    def enforces(self, node: str, check: str | None = None) -> bool:
        return enforces(self.of(node), check)

    def _with_groups(self, names: tuple[str, ...]) -> Config:
        if names not in self._by_groups:
            tables = {key: value for key, value in self.config.tables.items() if key != TABLE}
            path = self.config.path
            for name in names:
                tables = self._groups[name].applied_to(tables)
                path += f" [{TABLE}.{name}]"
            self._by_groups[names] = Config(tables, path)
        return self._by_groups[names]


def enforces(config: Config, check: str | None) -> bool:
    """Whether a failure of the check drains, by one node's config. A check's own mode beats the node's."""
    tables = dict(entries(config.tables.get("commands", {}), "commands"))
    tables |= entries(config.checks, "checks")
    own = dict(entries(tables.get(_normal(check or ""), {}), "checks"))
    return str(own.get("mode", config.mode)).strip().lower() == "enforce"


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key. Any other value replaces the one before it."""
    merged = dict(base)
    spelling = {_normal(key): key for key in base}
    for written, value in changes.items():
        key = spelling.get(_normal(written), written)
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merged(merged[key], value)
        else:
            merged[key] = value
    return merged


def _normal(key: str) -> str:
    return key.strip().lower().replace("-", "_")
