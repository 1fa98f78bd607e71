"""Gathering notices into messages, and sending them from a thread of their own."""

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_gpucheck.config.operations import NotifySettings, Route
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.monitoring.delivery import Channel, channels
from slurm_gpucheck.monitoring.notices import Message, Notice, merged

log = logging.getLogger(__name__)

RETRY_SECONDS = (2.0, 15.0, 60.0, 300.0)
LONGEST_WAIT = 5  # times group_seconds: a steady trickle must not put a message off for ever


class _Parcel(NamedTuple):
    route: Route
    channel: Channel
    message: Message


class Notifier:
    def __init__(self, settings: NotifySettings, on_result: Callable[[bool], None]) -> None:
        """`on_result` hears whether each message reached each channel."""
        self.settings = settings
        self.slurms_cluster = ""  # its ClusterName, once the sweeper has asked
        self._on_result = on_result
        self._waiting: list[Notice] = []
        self._first_added = self._last_added = 0.0
        self._storms: set[str] = set()
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="notifier", daemon=True)

    def add(self, notice: Notice) -> None:
        with self._changed:
            if not self._is_news(notice):
                return
            if not self._is_wanted(notice) or not any(map(channels, self.settings.all_routes().values())):
                return
            self._last_added = time.monotonic()
            if not self._waiting:
                self._first_added = self._last_added
            self._waiting.append(notice)
            self._changed.notify()
            if self._thread.ident is None:
                self._thread.start()

    def close(self) -> None:
        """Sends what is waiting, with no retry."""
        with self._changed:
            self._closing.set()
            self._changed.notify()
        if self._thread.is_alive():
            routes = self.settings.all_routes().values()
            self._thread.join(sum(2 * route.timeout_seconds for route in routes) + 1)

    def _is_wanted(self, notice: Notice) -> bool:
        stands_for_drains = notice.kind == "rack-fault" and "drained" in self.settings.events
        return notice.kind in self.settings.events or stands_for_drains

    def _is_news(self, notice: Notice) -> bool:
        """While a storm lasts, its nodes come and go without further messages."""
        storming = notice.check in self._storms
        if notice.kind == "storm":
            self._storms.add(notice.check)
        elif notice.kind == "storm-over":
            self._storms.discard(notice.check)
        return not (storming and notice.kind in ("storm", "drained", "resumed"))

    def _serve(self) -> None:
        while batch := self._next_batch():
            cluster, parcels = self.settings.cluster or self.slurms_cluster, []
            for route in self.settings.all_routes().values():
                if wanted := [notice for notice in batch if notice.severity in route.severities]:
                    message = Message(os.uname().nodename, merged(wanted), cluster)
                    parcels += [_Parcel(route, channel, message) for channel in channels(route).values()]
            self._send(parcels)

    def _next_batch(self) -> list[Notice]:
        """Waits until a message is due. Empty once closed with nothing left."""
        with self._changed:
            while not self._closing.is_set():
                quiet = self.settings.group_seconds
                due = min(self._last_added + quiet, self._first_added + LONGEST_WAIT * quiet)
                left = due - time.monotonic()
                if self._waiting and left <= 0:
                    break
                self._changed.wait(left if self._waiting else None)
            batch, self._waiting = self._waiting, []
            return batch

    def _send(self, pending: list[_Parcel]) -> None:
        for delay in (*RETRY_SECONDS, None):
            pending = [parcel for parcel in pending if not self._delivered(parcel)]
            if not pending or delay is None or self._closing.wait(delay):
                break
        for parcel in pending:
            log.error("gave up on a notification: %r", parcel.message.notices)
            self._on_result(False)

    def _delivered(self, parcel: _Parcel) -> bool:
        try:
            parcel.channel(parcel.route, parcel.message)
        except Exception as error:  # this thread has to outlive any one message
            log.warning("notification not sent: %s", error, exc_info=not isinstance(error, GpucheckError))
            return False
        self._on_result(True)
        return True
