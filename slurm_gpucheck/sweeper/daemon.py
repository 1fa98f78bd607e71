"""The sweeper as a process: one instance, signals, systemd's watchdog, and the loop."""

import fcntl
import hashlib
import json
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.monitoring.monitor import Monitor
from slurm_gpucheck.slurm import backends
from slurm_gpucheck.sweeper import policy
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.sweeper import Sweeper
from slurm_gpucheck.system.locations import state_dir

_THREADS = 256
_STOP_SECONDS = 60.0
_SETTLE_SECONDS = 5.0  # how long `--once` waits for a due node's epilog, or its first answer after a resume


class Daemon:
    def __init__(self, load: Callable[[], Config]) -> None:
        self.load, config = load, load()
        self.lock = _only_instance(config.section(SlurmSettings).timeout_seconds + 15)
        self.context = Context(
            config, backends.choose(config, self.lock, log.info), History(), Monitor(config)
        )
        self._heard, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self.sweeper = Sweeper(self.context, ThreadPoolExecutor(_THREADS), self._wake)
        self._stopping = self._reloading = False
        self._pruned, self._trouble = 0.0, ""

    def run(self, once: bool) -> bool:
        """False if `once` met an error."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        self.sweeper.horizon = time.time() if once else None
        self._retest_if_reconfigured()
        _tell_systemd("READY=1")
        patience = time.monotonic() + _SETTLE_SECONDS
        try:
            while not self._stopping:
                self._pass()
                interval = self.context.settings.interval_seconds
                if self.sweeper.work:
                    patience = time.monotonic() + _SETTLE_SECONDS
                elif once and self.sweeper.unsettled and time.monotonic() < patience:
                    interval = min(interval, 0.3)
                elif once:
                    break
                if select.select([self._heard], [], [], interval)[0]:
                    time.sleep(0.05)  # work that ends together costs one pass
                    self._heard.recv(4096)
        finally:
            _tell_systemd("STOPPING=1")
            for work in self.sweeper.work:
                work.stop.set()
            wait([work.future for work in self.sweeper.work], _STOP_SECONDS)
            self.context.monitor.close()
        return not once or not (self._trouble or self.sweeper.errors)

    def _pass(self) -> None:
        context = self.context
        try:
            if self._reloading:
                self._reload()
            if time.time() - self._pruned > 86400:
                self._pruned = time.time()
                context.history.prune(time.time() - context.settings.history_days * 86400)
            self.sweeper.one_pass()
            if self._trouble:
                log.info("working again")
            self._trouble = ""
        except GpucheckError as error:
            if not self._trouble:
                log.error("%s", error)
                context.monitor.notify("error", text=str(error))
            self._trouble = str(error)
        _tell_systemd(f"WATCHDOG=1\nSTATUS={self._trouble or f'{len(self.sweeper.work)} task(s) running'}")

    def _reload(self) -> None:
        self._reloading = False
        try:
            config = self.load()
            self.context.slurm, self.context.config = backends.choose(config, self.lock, log.info), config
        except GpucheckError as error:
            log.error("the old config stays in use: %s", error)
            self.context.monitor.notify("error", text=f"the old config stays in use: {error}")
            return
        self.context.monitor.reconfigure(config)
        self._retest_if_reconfigured()
        log.info("reloaded %s", config.path)

    def _retest_if_reconfigured(self) -> None:
        """A changed config may be the cure, so no node waits out its back-off."""
        history = self.context.history
        digest = hashlib.sha256(json.dumps(self.context.config.tables, default=str).encode()).hexdigest()
        with history.transaction():
            if history.noted("sweeper", "config") != digest:
                history.save(
                    *(r._replace(due=0) for r in history.records().values() if r.stage == policy.WAITING)
                )
                history.note("sweeper", {"config": digest})

    def _on_signal(self, number: int, _: object) -> None:
        self._reloading |= number == signal.SIGHUP
        self._stopping |= number != signal.SIGHUP
        self._wake()

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            self._bell.send(b".")


def _only_instance(patience: float) -> int:
    """The Slurm calls of a killed sweeper keep `writes.lock` until they end, and are waited for."""
    try:
        os.makedirs(state_dir(), exist_ok=True)
        own, writes = (
            os.open(f"{state_dir()}/{n}.lock", os.O_WRONLY | os.O_CREAT, 0o600) for n in ("sweeper", "writes")
        )
    except OSError as error:
        raise GpucheckError(
            f"cannot write in {state_dir()}: {error.strerror}; the sweeper runs as root"
        ) from None
    for lock, seconds in ((own, 0.5), (writes, patience)):
        deadline = time.monotonic() + seconds
        while not _locked(lock):
            if time.monotonic() > deadline:
                raise GpucheckError(f"another sweeper is already running with the state in {state_dir()}")
            time.sleep(0.05)
    return writes


def _locked(file: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _tell_systemd(message: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(
                message.encode(errors="replace"),
                socket.MSG_DONTWAIT,
                "\0" + path[1:] if path[0] == "@" else path,
            )
