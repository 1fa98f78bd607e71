"""One call of an NHC check, and what it becomes."""

import getopt
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from slurm_gpucheck.setup.nhc.shell import LookUp, NotCarriedError

COMMAND = "command"  # as a Table's kind: a [commands.NAME]
_COUNT_UNITS = "KMGTPE"


class Table(NamedTuple):
    kind: str  # of a host rule, or COMMAND
    keys: dict[str, Any]


class Call:
    def __init__(self, words: list[str], look_up: LookUp, exported: Callable[[], dict[str, str]]) -> None:
        self.name, *self.arguments = words
        self.look_up, self.exported = look_up, exported
        self.tables: list[Table] = []
        self.notes: list[str] = []
        self._options: list[tuple[str, str]] = []

    def parse_options(self, letters: str) -> None:
        """As bash's getopts. What follows the options stays in `arguments`."""
        try:
            self._options, self.arguments = getopt.getopt(self.arguments, letters)
        except getopt.GetoptError as error:
            raise NotCarriedError(f"NHC refuses it too ({error}); correct the line") from None

    def has(self, letters: str) -> bool:
        return any(option[1] in letters for option, _ in self._options)

    def every(self, letters: str) -> list[str]:
        return [value for option, value in self._options if option[1] in letters]

    def option(self, letters: str) -> str:
        """The last one given wins."""
        return ["", *self.every(letters)][-1]

    def positional(self, count: int) -> list[str]:
        return [*self.arguments, *[""] * count][:count]

    def add(self, kind: str, **keys: Any) -> None:
        """Empty values are left out. With `-0`, NHC only logs."""
        if self.has("0"):
            keys["severity"] = "warn"
        self.tables.append(Table(kind, {key: v for key, v in keys.items() if v not in ("", None, [], {})}))

    def note(self, text: str) -> None:
        self.notes.append(text)


Converter = Callable[[Call], None]
C = TypeVar("C", bound=Converter)
CONVERTERS: dict[str, Converter] = {}


def converts(*checks: str) -> Callable[[C], C]:
    def register(converter: C) -> C:
        CONVERTERS.update(dict.fromkeys(checks, converter))
        return converter

    return register


def size(text: str) -> str:
    """NHC's size as one of our amounts. A bare number is in kB, even with a `b` after it."""
    if not text or re.fullmatch(r"\d+(\.\d+)?%", text):
        return text
    found = re.fullmatch(r"(?i)(\d+(?:\.\d+)?)(?:([kmgtpe])i?)?b?", text)
    if not found:
        raise NotCarriedError(f"{text!r:.40} is not a size; correct the line")
    return found[1] + (found[2] or "K").upper()


def count(text: str) -> str:
    """NHC counts inodes in powers of 1000."""
    if not text or text.endswith("%"):
        return size(text)
    unit = text[-1].upper()
    if unit in _COUNT_UNITS:
        return str(whole(text[:-1]) * 1000 ** (_COUNT_UNITS.index(unit) + 1))
    return str(whole(text))


def whole(text: str, base: int = 10) -> int:
    try:
        return int(text, 16 if text.lower().startswith("0x") else base)
    except ValueError:
        raise NotCarriedError(f"{text!r:.40} is not a whole number; correct the line") from None


def optional(text: str, base: int = 10) -> int | None:
    return whole(text, base) if text else None
