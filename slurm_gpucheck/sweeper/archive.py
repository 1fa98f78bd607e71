"""The sweeper's hold on the history. No trouble with that file may stop the sweeper or strand a node.

Incidents live in memory, and are written through. What a full disk refuses is written when there is room.
A damaged file is set aside, and one that was removed is made anew.
"""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from slurm_gpucheck.history.model import Event
from slurm_gpucheck.history.schema import DamagedHistory, HistoryError, NewerHistory, default_path
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.system.hostlist import fold

log = logging.getLogger("gpucheck")
T = TypeVar("T")
_MOST_UNSAVED_EVENTS = 100_000


class Archive:
    """Threads may share one."""

    def __init__(self, path: str | None = None, alarm: Callable[[str], None] = lambda text: None) -> None:
        """Raises NewerHistory for a file of a later release."""
        self.path, self.alarm = path or default_path(), alarm
        self.trouble = ""  # why the last write failed
        self._lock = threading.RLock()
        self._history: History | None = None
        self._inode = 0
        self._unsaved_nodes: set[str] = set()
        self._unsaved_events: deque[Event] = deque(maxlen=_MOST_UNSAVED_EVENTS)
        self._incidents: dict[str, Incident] = {}
        self._incidents = self.read(History.incidents, {})
        unreadable: list[str] = self.read(History.unreadable_incidents, [])
        if unreadable:
            self._tell(
                f"the incident of {fold(unreadable)} in {self.path} cannot be read. It is rebuilt from the "
                "drain reason, so its counts of tests and remedies start again"
            )
            self.keep(dict.fromkeys(unreadable))

    def incidents(self) -> dict[str, Incident]:
        with self._lock:
            return dict(self._incidents)

    def keep(self, incidents: Mapping[str, Incident | None], *events: Event) -> None:
        """Stores them together, now or later. None closes a node's incident."""
        with self._lock:
            for node, incident in incidents.items():
                if incident:
                    self._incidents[node] = incident
                else:
                    self._incidents.pop(node, None)
            self._unsaved_nodes.update(incidents)
            self._unsaved_events.extend(events)
            self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._unsaved_nodes or self._unsaved_events or self._is_replaced():
                self.write(lambda history: None)

    def write(self, change: Callable[[History], object]) -> bool:
        """Makes the change in one transaction, after all that is still unsaved. False if it could not."""
        with self._lock:
            try:
                history = self._opened()
                with history.transaction():
                    self._save_the_unsaved(history)
                    change(history)
            except HistoryError as error:
                self._note_trouble(error)
                return False
            self._unsaved_nodes.clear()
            self._unsaved_events.clear()
            if self.trouble:
                log.info("the history is being written again")
            self.trouble = ""
            return True

    def read(self, question: Callable[[History], T], default: T) -> T:
        with self._lock:
            try:
                return question(self._opened())
            except HistoryError as error:
                self._note_trouble(error)
                return default

    def _save_the_unsaved(self, history: History) -> None:
        history.add(*self._unsaved_events)
        history.save(*(self._incidents[node] for node in self._unsaved_nodes if node in self._incidents))
        for node in self._unsaved_nodes - self._incidents.keys():
            history.forget(node)

    def _opened(self) -> History:
        if self._history and self._is_replaced():
            self._tell(f"{self.path} was removed or replaced, so the history goes on in the file now there")
            self._close()
        if self._history is None:
            try:
                self._history = self._open_file()
            except DamagedHistory as error:
                self._set_aside(error)
                self._history = self._open_file()
            self._unsaved_nodes.update(self._incidents)
        return self._history

    def _open_file(self) -> History:
        history = History(self.path)
        history.verify()
        self._inode = _inode_of(self.path)
        return history

    def _is_replaced(self) -> bool:
        return _inode_of(self.path) != self._inode

    def _note_trouble(self, error: HistoryError) -> None:
        if isinstance(error, NewerHistory):
            raise error
        if isinstance(error, DamagedHistory):
            self._set_aside(error)
        elif not self.trouble:
            self._tell(f"the history cannot be written, so no remedy is given until it can: {error}")
        self.trouble = str(error)

    def _set_aside(self, error: DamagedHistory) -> None:
        self._close()
        aside = f"{self.path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}"
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):
                os.rename(self.path + suffix, aside + suffix)
        self._tell(f"{error.what}. It is now {aside}, and open incidents are rebuilt from Slurm")

    def _close(self) -> None:
        if self._history:
            with suppress(HistoryError):
                self._history.close()
        self._history = None

    def _tell(self, text: str) -> None:
        log.error("%s", text)
        self.alarm(text)


def _inode_of(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0
