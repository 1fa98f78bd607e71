"""The table of signatures, and matching lines against it.

Patterns run in RE2, whose time is linear in the text, so no line of a user's output can stall them.
"""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import re2

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.job_diagnosis import JobDiagnosisSettings, SignatureSettings
from slurm_gpucheck.config.schema import entries
from slurm_gpucheck.config.toml import shipped_table
from slurm_gpucheck.model.errors import ConfigError

# The weights of faults.
ECHO = 1  # a peer's death gives the same line
ANY_ERROR = 2
AMBIGUOUS = 3  # it has more than one possible cause
CERTAIN = 4  # no other failure brings it about
HARDWARE = 5

_AUTOMATON_BYTES = 24 << 20


class Match(NamedTuple):
    name: str
    fields: dict[str, str]  # the pattern's named groups
    start: int  # in the line


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # output is bytes, and not always valid UTF-8
    options.never_nl = True
    options.never_capture = True  # named groups still capture, and any other only costs time
    options.log_errors = False
    options.max_mem = _AUTOMATON_BYTES
    return options


def any_of(patterns: Iterable[str]) -> Any:
    """One expression that finds, in many lines, the next place where any of the patterns matches."""
    unnamed = (re.sub(r"\(\?P?<\w+>", "(?:", pattern) for pattern in patterns)
    return re2.compile(("(?m)" + "|".join(f"(?:{pattern})" for pattern in unnamed)).encode(), _options())


class PatternSet:
    """Named patterns, all tried on a line in one pass."""

    def __init__(self, patterns: Mapping[str, str]) -> None:
        self._names = list(patterns)
        self._set = re2.Set.SearchSet(_options())
        for pattern in patterns.values():
            self._set.Add(pattern.encode())
        self._set.Compile()

    def matching(self, line: str) -> list[str]:
        indices = self._set.Match(line.encode())
        return [self._names[index] for index in sorted(indices)] if indices else []


class Signatures:
    """The site's rows first, then the shipped ones."""

    def __init__(self, config: Config) -> None:
        shipped = shipped_table("job_signatures")
        site = config.section(JobDiagnosisSettings).signatures
        self.rows: dict[str, SignatureSettings] = {}
        self._compiled: dict[str, Any] = {}
        self._exceptions: dict[str, Any] = {}
        for name in [*(name for name in site if name not in shipped), *shipped]:
            where = f"{config.path}: job_diagnosis.signatures.{name}"
            row = SignatureSettings(shipped.get(name, {}) | dict(entries(site.get(name, {}), where)), where)
            if row.role == "off":
                continue
            self.rows[name] = row
            self._compiled[name] = _compile(row.pattern, f"{where}.pattern")
            if row.unless:
                self._exceptions[name] = _compile(row.unless, f"{where}.unless")
        self._fields = {name: _fields_of(compiled) for name, compiled in self._compiled.items()}
        self.patterns = PatternSet({name: row.pattern for name, row in self.rows.items()})

    def sought(self) -> dict[str, str]:
        """The patterns that make a line worth reading. A harmless one only overrules the others."""
        return {name: row.pattern for name, row in self.rows.items() if row.role != "harmless"}

    def match(self, line: str) -> Match | None:
        for name in self.patterns.matching(line):
            data = line.encode()
            if name in self._exceptions and self._exceptions[name].search(data):
                continue
            if self.rows[name].role == "harmless":
                return None
            found = self._compiled[name].search(data)
            values = ((field, found[index]) for field, index in self._fields[name])
            # Thousands of ranks print the same values, which are then stored once.
            fields = {
                field: sys.intern(text[:200].decode(errors="replace")) for field, text in values if text
            }
            return Match(name, fields, len(data[: found.start()].decode(errors="ignore")))
        return None


def _fields_of(compiled: Any) -> list[tuple[str, int]]:
    """A name can stand only once in a pattern, so `node2` is another place for `node`."""
    return [(group.decode().rstrip("0123456789"), index) for group, index in compiled.groupindex.items()]


def _compile(pattern: str, where: str) -> Any:
    try:
        compiled = re2.compile(pattern.encode(), _options())
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ConfigError(f"{where} is not a regular expression in RE2's syntax: {reason}") from None
    if compiled.search(b""):
        raise ConfigError(f"{where} is missing, or matches an empty line")
    return compiled
