"""Typed tables of settings. One declaration gives the default, the validation and the docs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar, cast

from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.text import suggestion

T = TypeVar("T")
MODES = ("enforce", "observe", "off")
_KIND_NAMES: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    tuple: "a list",
    dict: "a table",
}


class Setting:
    """One key. Its type is its default's; `item` is the type inside a list or a table."""

    def __init__(
        self, default: Any, doc: str, choices: Sequence[str], least: float, most: float, item: type
    ) -> None:
        self.default, self.doc, self.choices = default, doc, tuple(choices)
        self.least, self.most, self.item = least, most, item

    def convert(self, value: Any, key: str) -> Any:
        if isinstance(self.default, Section):
            return type(self.default)(value, key)
        return self._as(type(self.default), value, key)

    def _as(self, kind: type, value: Any, key: str) -> Any:
        if kind is object:
            return value
        if kind is tuple and isinstance(value, list):
            return tuple(self._as(self.item, item, key) for item in value)
        if kind is dict and isinstance(value, dict):
            return {name: self._as(self.item, item, f"{key}.{name}") for name, item in value.items()}
        if kind is float and type(value) is int:
            value = float(value)
        if type(value) is not kind:
            raise ConfigError(f"{key} must be {_KIND_NAMES[kind]}, not {value!r:.60}")
        if isinstance(value, str) and self.choices:
            value = value.strip().lower()
            if value not in self.choices:
                raise ConfigError(f"{key} cannot be {value!r:.60}; {suggestion(value, self.choices)}")
        if kind in (int, float) and not self.least <= cast(float, value) <= self.most:
            raise ConfigError(f"{key} must be from {self.least:g} to {self.most:g}, not {value}")
        return value


def setting(
    default: T,
    doc: str,
    *,
    choices: Sequence[str] = (),
    least: float = 0,
    most: float = 1e15,
    item: type = str,
) -> T:
    """Declares a key in a Section. To a type checker it is the value that an instance will hold."""
    return cast(T, Setting(default, doc, choices, least, most, item))


def entries(table: Any, where: str) -> Iterator[tuple[str, Any]]:
    """A table's items, with keys as we spell them: in lower case, with underscores."""
    if not isinstance(table, Mapping):
        raise ConfigError(f"{where} must be a table, not {table!r:.60}")
    seen = set()
    for written, value in table.items():
        key = written.strip().lower().replace("-", "_")
        if key in seen:
            raise ConfigError(f"{dotted(where, key)} is set twice")
        seen.add(key)
        yield key, value


def dotted(where: str, key: str) -> str:
    return f"{where}.{key}" if where else key


def validated(declared: Mapping[str, Setting], table: Any, where: str) -> dict[str, Any]:
    """Every declared key's value: the table's where it has one, else the default."""
    values = {key: spec.default for key, spec in declared.items()}
    for key, value in entries(table, where):
        if key not in declared:
            raise ConfigError(f"unknown key {dotted(where, key)!r:.80}; {suggestion(key, list(declared))}")
        values[key] = declared[key].convert(value, dotted(where, key))
    return values


class Section:
    """A table of the config. Subclasses declare keys with `setting`, and may override `verify`."""

    table: ClassVar[str] = ""

    def __init__(self, values: Any = None, where: str = "") -> None:
        where = where or self.table
        vars(self).update(validated(self.declared(), {} if values is None else values, where))
        self.verify(where)

    def verify(self, where: str) -> None:
        """Raises ConfigError for values that are wrong only together."""

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        return {key: spec for key, spec in vars(cls).items() if isinstance(spec, Setting)}
