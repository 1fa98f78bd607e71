"""Walking a YAML document so that every error can name its line and key."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple, NoReturn

import yaml

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import suggestion

MAX_KEYS = 200_000  # with aliases and merges expanded: a few lines of them can stand for billions
_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"


class Entry(NamedTuple):
    """A value in a file, with the keys that lead to it."""

    node: yaml.Node
    file: str
    keys_read: Iterator[int]  # one counter for the whole file
    keys: tuple[str, ...] = ()

    def refuse(self, problem: str) -> NoReturn:
        where = ".".join(self.keys)[:120] or "the file"
        raise GpucheckError(f"{self.file}, line {self.node.start_mark.line + 1}: {where} {problem}")

    def table(self, allowed: Collection[str] = ()) -> dict[str, "Entry"]:
        """The entries below this one, by keys in lower case. A bare key is an empty table."""
        entries = {}
        for key, value in self._pairs():
            name = " ".join(self._replace(node=key).text().lower().split())
            if allowed and name not in allowed:
                self._replace(node=key).refuse(f"has no key {name!r:.60}; {suggestion(name, list(allowed))}")
            entries[name] = self._replace(node=value, keys=(*self.keys, name))
        return entries

    def _pairs(self) -> list[tuple[yaml.Node, yaml.Node]]:
        if self.node.tag == _NULL:
            return []
        if not isinstance(self.node, yaml.MappingNode):
            self.refuse("must hold `key: value` lines")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own = {}
        for key, value in self.node.value:
            self._count_key()
            if key.tag == _MERGE:
                merged |= self._merged(value)
                continue
            name = self._replace(node=key).text().lower()
            if name in own:
                self._replace(node=key).refuse(f"has {name!r:.60} twice")
            own[name] = (key, value)
        return list((merged | own).values())

    def _merged(self, source: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """What `<<: *a` or `<<: [*a, *b]` brings in. In a list, the first has the last word."""
        tables = source.value if isinstance(source, yaml.SequenceNode) else [source]
        merged = {}
        for table in reversed(tables):
            self._count_key()
            for key, value in self._replace(node=table)._pairs():
                self._count_key()
                merged[key.value.lower()] = (key, value)
        return merged

    def _count_key(self) -> None:
        if next(self.keys_read) > MAX_KEYS:
            raise GpucheckError(f"{self.file}: its aliases expand past the limit of {MAX_KEYS:,} keys")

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
            allowed = "0 or more" if most == math.inf else f"from 0 to {most:g}"
            self.refuse(f"must be {allowed}, not {value:g}")
        return value

    def node_count(self) -> int:
        """This entry's own key, as a number of nodes."""
        key = self.keys[-1]
        if not key.isdecimal() or len(key) > 7 or int(key) == 0:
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
    return Entry(root, file, itertools.count(1))
