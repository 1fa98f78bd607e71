"""Work that may never return, done in a process that can be abandoned."""

import _thread
import marshal
import os
import select
import time
from collections.abc import Callable, Iterator

TYPE_CHECKING = False  # spares the import of typing
if TYPE_CHECKING:
    from typing import Any

Send = Callable[[object], None]
DIED = "its process died"
_SIGKILL = 9  # the signal module takes a millisecond to import
_HEADER_BYTES = 4  # each message starts with its length


class Child:
    """Runs `work(send)` in a fork that holds none of our files, so Slurm never waits for its pipes.

    Messages are plain values, as marshal takes them.
    """

    def __init__(self, work: Callable[[Send], object]) -> None:
        self._pipe, writer = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            _serve(work, writer)
        os.close(writer)
        self._unread = bytearray()
        self.outcome = "running"  # then: ended, silent, late, DIED, or the text of its exception

    def messages(self, deadline: float, silence: float = 1e9) -> "Iterator[Any]":
        """What it sends until it ends, is silent too long, or the monotonic deadline passes."""
        try:
            while self.outcome == "running":
                yield from self.receive(deadline, silence)
        finally:
            self.abandon()

    def receive(self, deadline: float, silence: float = 1e9) -> "list[Any]":
        """Waits once, and returns what has come. The caller ends the child with `abandon` or `release`."""
        poller = select.poll()
        poller.register(self._pipe)
        left = max(0.0, deadline - time.monotonic())
        if not poller.poll(min(silence, left) * 1000):
            self.outcome = "silent" if silence <= left else "late"
            return []
        chunk = os.read(self._pipe, 1 << 16)
        if not chunk:
            self.outcome = DIED
        self._unread += chunk
        return self._whole_messages()

    def _whole_messages(self) -> "list[Any]":
        messages: list[Any] = []
        start = 0
        while True:
            body = start + _HEADER_BYTES
            end = body + int.from_bytes(self._unread[start:body], "big")
            if len(self._unread) < end:
                del self._unread[:start]
                return messages
            is_outcome, message = marshal.loads(self._unread[body:end])
            start = end
            if is_outcome:
                self.outcome = message
            else:
                messages.append(message)

    def abandon(self) -> None:
        """Kills it and never waits: a process stuck in a driver outlives even SIGKILL."""
        if self._pid:
            os.kill(self._pid, _SIGKILL)
            self.release()

    def release(self) -> int:
        """Stops listening, and returns its pid. It runs on until it next tries to send."""
        pid, self._pid = self._pid, 0
        os.close(self._pipe)
        try:  # noqa: SIM105 - contextlib is slow to import
            _thread.start_new_thread(_reap, (pid,))  # and so is threading
        except RuntimeError:  # no room for a thread; it then stays a zombie until this process ends
            pass
        return pid


def _reap(pid: int) -> None:
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:  # this program ignores SIGCHLD, or reaps its children itself
        return


def _serve(work: Callable[[Send], object], writer: int) -> None:
    def send(message: "Any", is_outcome: bool = False) -> None:
        data = marshal.dumps((is_outcome, message))
        os.write(writer, len(data).to_bytes(_HEADER_BYTES, "big") + data)

    try:
        null = os.open(os.devnull, os.O_RDWR)
        for standard in {0, 1, 2} - {writer}:
            os.dup2(null, standard)
        os.closerange(3, writer)
        os.closerange(max(3, writer + 1), 4096)
        work(send)
        send("ended", is_outcome=True)
    except BaseException as error:
        send(f"{type(error).__name__}: {error}", is_outcome=True)
    finally:
        os._exit(0)
