"""Walking a YAML document so that every error can name its line and key."""

import math
from collections.abc import Collection
from typing import NamedTuple, NoReturn

import yaml

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import suggestion

_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"


class Entry(NamedTuple):
    """A value in a file, with the keys that lead to it."""

    node: yaml.Node
    file: str
    keys: tuple[str, ...] = ()

    def refuse(self, problem: str) -> NoReturn:
        where = f"{'.'.join(self.keys):.120}" or "the file"
        raise GpucheckError(f"{self.file}, line {self.node.start_mark.line + 1}: {where} {problem}")

    def table(self, allowed: Collection[str] = ()) -> dict[str, "Entry"]:
        """The entries below this one, by keys in lower case. A bare key is an empty table."""
        entries = {}
        for key, value in self._pairs():
            name = " ".join(self._replace(node=key).text().lower().split())
            if allowed and name not in allowed:
                self._replace(node=key).refuse(f"has no key {name!r:.60}; {suggestion(name, list(allowed))}")
            entries[name] = Entry(value, self.file, (*self.keys, name))
        return entries

    def _pairs(self) -> list[tuple[yaml.Node, yaml.Node]]:
        if self.node.tag == _NULL:
            return []
        if not isinstance(self.node, yaml.MappingNode):
            self.refuse("must hold `key: value` lines")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own = {}
        for key, value in self.node.value:
            if key.tag == _MERGE:
                merged |= self._merged(value)
            elif (name := self._replace(node=key).text().lower()) in own:
                self._replace(node=key).refuse(f"has {name!r:.60} twice")
            else:
                own[name] = (key, value)
        return list((merged | own).values())

    def _merged(self, source: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """What `<<: *anchor` brings in."""
        return {key.value.lower(): (key, value) for key, value in self._replace(node=source)._pairs()}

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            self.refuse("must be a single value, not a list or a table")
        return str(self.node.value).strip()

    def number(self, most: float = math.inf) -> float:
        """YAML 1.1 takes `2e9` for text, so the conversion is Python's."""
        try:
            value = float(self.text())
        except ValueError:
            self.refuse(f"must be a number, not {self.text()!r:.60}")
        if not (math.isfinite(value) and 0 <= value <= most):
            self.refuse(f"must be {f'from 0 to {most:g}' if most < math.inf else '0 or more'}, not {value:g}")
        return value

    def node_count(self) -> int:
        """This entry's own key, as a number of nodes."""
        key = self.keys[-1]
        if not (key.isdecimal() and len(key) < 8 and int(key)):
            self.refuse("must be a node count, such as 1")
        return int(key)


def parse(text: str, file: str) -> Entry:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise GpucheckError(f"{file}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise GpucheckError(f"{file}: not valid YAML: {' '.join(str(error).split())}") from None
    if root is None:
        raise GpucheckError(f"{file}: the baseline is empty")
    return Entry(root, file)
