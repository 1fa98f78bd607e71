"""The history for commands that must answer without it: it may be on another host, or damaged."""

import os
from collections.abc import Callable
from typing import TypeVar

from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.history.schema import HistoryError, default_path

T = TypeVar("T")


class OptionalHistory:
    """A history that cannot be read answers as an empty one, and `problem` says why."""

    def __init__(self) -> None:
        self.problem = ""
        try:
            self._reader = HistoryReader()
        except HistoryError as error:
            self._reader = _empty()
            self.problem = unreadable(error)
            return
        if not self._reader.exists:
            self.problem = absent()

    def __enter__(self) -> "OptionalHistory":
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def read(self, query: Callable[[HistoryReader], T]) -> T:
        """Damage may show only at the query that meets it, so each query is guarded."""
        try:
            return query(self._reader)
        except HistoryError as error:
            self.problem = unreadable(error)
            return query(_empty())


def _empty() -> HistoryReader:
    return HistoryReader(os.path.join(os.devnull, "none"))


def absent() -> str:
    return f"This host has no history at {default_path()}. It is kept where the sweeper runs."


def unreadable(error: HistoryError) -> str:
    """The error for a damaged or a newer file names its own cure."""
    text = f"The history cannot be read: {error}."
    return text if os.access(default_path(), os.R_OK) else f"{text} Run this as root."
