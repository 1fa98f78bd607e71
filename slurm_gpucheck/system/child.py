"""Work that may never return, done in a process that can be abandoned."""

import marshal
import os
import select
import time
from collections.abc import Callable, Iterator

TYPE_CHECKING = False  # spares the import of typing
if TYPE_CHECKING:
    from typing import Any

Send = Callable[[object], None]
_SIGKILL = 9  # the signal module takes a millisecond to import
_HEADER = 4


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
        self.outcome = "running"  # then: ended, silent, late, or the text of its exception

    def messages(self, deadline: float, silence: float = 1e9) -> "Iterator[Any]":
        """What it sends until it ends, is silent too long, or the monotonic deadline passes."""
        poller, pending = select.poll(), b""
        poller.register(self._pipe)
        try:
            while self.outcome == "running":
                left = max(0.0, deadline - time.monotonic())
                if not poller.poll(min(silence, left) * 1000):
                    self.outcome = "silent" if silence <= left else "late"
                elif chunk := os.read(self._pipe, 1 << 16):
                    pending += chunk
                else:
                    self.outcome = "its process died"
                while len(pending) >= (end := _HEADER + int.from_bytes(pending[:_HEADER], "big")):
                    (last, message), pending = marshal.loads(pending[_HEADER:end]), pending[end:]
                    if last:
                        self.outcome = message
                    else:
                        yield message
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Never waits: a process stuck in a driver outlives even SIGKILL."""
        if self._pid:
            os.close(self._pipe)
            os.kill(self._pid, _SIGKILL)
            os.waitpid(self._pid, os.WNOHANG)
            self._pid = 0


def _serve(work: Callable[[Send], object], writer: int) -> None:
    def send(message: "Any", last: bool = False) -> None:
        data = marshal.dumps((last, message))
        os.write(writer, len(data).to_bytes(_HEADER, "big") + data)

    try:
        null = os.open(os.devnull, os.O_RDWR)
        for standard in {0, 1, 2} - {writer}:
            os.dup2(null, standard)
        os.closerange(3, writer)
        os.closerange(max(3, writer + 1), 4096)
        work(send)
        send("ended", last=True)
    except BaseException as error:
        send(f"{type(error).__name__}: {error}", last=True)
    finally:
        os._exit(0)
