"""The sweeper as a process: standing by, signals, reloads and the loop."""

import hashlib
import json
import os
import random
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.incident import Stage
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.monitoring.monitor import Monitor
from slurm_gpucheck.slurm import backends
from slurm_gpucheck.sweeper.archive import Archive
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.instance import lock_state_folder, tell_systemd
from slurm_gpucheck.sweeper.lease import Lease, LeaseLost
from slurm_gpucheck.sweeper.sweeper import Sweeper

_THREADS = 256
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_STOP_SECONDS = 60.0
_SETTLE_SECONDS = 5.0  # how long `--once` waits for a due node's epilog, or its first answer after a resume
_SETTLE_POLL_SECONDS = 0.3


class Daemon:
    def __init__(self, load: Callable[[], Config]) -> None:
        self.load = load
        config = load()
        self._own_lock, self.lock = lock_state_folder(config.section(SlurmSettings).timeout_seconds + 15)
        slurm, monitor = backends.choose(config, self.lock, log.info), Monitor(config)
        self.lease = Lease(slurm, config.section(SweeperSettings).lease_seconds)
        archive = Archive(alarm=lambda text: monitor.notify("error", text=text))
        self.context = Context(config, slurm, archive, monitor, self.lease)
        self._heard, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self.sweeper = Sweeper(self.context, ThreadPoolExecutor(_THREADS), self.wake)
        self._stopping = threading.Event()
        self._is_reload_wanted = False
        self._trouble = ""  # why the last pass failed
        self._standing_by_for = ""  # the host of the sweeper that acts

    def run(self, once: bool) -> bool:
        """False if `once` met an error."""
        is_main = threading.current_thread() is threading.main_thread()
        old_handlers = {number: signal.signal(number, self._on_signal) for number in _SIGNALS if is_main}
        self.sweeper.workers.horizon = time.time() if once else None
        self._retest_if_reconfigured()
        tell_systemd("READY=1")
        has_ended = threading.Event()
        threading.Thread(target=self._keep_lease_alive, args=(has_ended,), daemon=True).start()
        try:
            if once:
                self._run_once()
            else:
                self._run_for_good()
        finally:
            tell_systemd("STOPPING=1")
            self._stop_work()
            has_ended.set()
            self.lease.release()
            self.context.archive.flush()
            self.context.monitor.close()
            os.close(self._own_lock)
            os.close(self.lock)
            for number, handler in old_handlers.items():
                signal.signal(number, handler)
        return not once or not (self._trouble or self.sweeper.workers.errors or self.context.archive.trouble)

    def _run_for_good(self) -> None:
        while not self._stopping.is_set():
            self._pass()
            self._sleep(self.context.settings.interval_seconds)

    def _run_once(self) -> None:
        patience = time.monotonic() + _SETTLE_SECONDS
        while not self._stopping.is_set():
            self._pass()
            if not self.lease.is_held and not self._trouble:
                if self.lease.rival and self.lease.rival_is_alive:
                    raise GpucheckError(f"another sweeper is already running, on {self.lease.rival.host}")
                self._sleep(_SETTLE_POLL_SECONDS)  # its marker will either be renewed or lapse
            elif self.sweeper.workers.running:
                patience = time.monotonic() + _SETTLE_SECONDS
                self._sleep(self.context.settings.interval_seconds)
            elif self.sweeper.is_unsettled and time.monotonic() < patience:
                self._sleep(_SETTLE_POLL_SECONDS)
            else:
                return

    def _sleep(self, seconds: float) -> None:
        if not self.lease.is_held:
            seconds *= random.uniform(0.5, 1.5)  # two that start together must not keep giving way
        if select.select([self._heard], [], [], seconds)[0]:
            time.sleep(0.05)  # work that ends together costs one pass
            self._heard.recv(4096)

    def _pass(self) -> None:
        try:
            if self._is_reload_wanted:
                self._reload()
            if self.lease.is_held or self._take_over():
                self.sweeper.one_pass()
                self.context.archive.flush()
            if self._trouble:
                log.info("working again")
            self._trouble = ""
        except GpucheckError as error:
            if not self._trouble:
                log.error("%s", error)
                self.context.monitor.notify("error", text=str(error))
            self._trouble = str(error)
            if isinstance(error, LeaseLost):
                self._stop_work()
        tell_systemd(f"WATCHDOG=1\nSTATUS={self._status()}")

    def _status(self) -> str:
        if self._standing_by_for:
            return f"standing by for {self._standing_by_for}"
        running = f"{counted(len(self.sweeper.workers.running), 'task')} running"
        return self._trouble or self.context.archive.trouble or running

    def _take_over(self) -> bool:
        if self.lease.acquire():
            if self._standing_by_for:
                log.warning("taking over from the sweeper on %s", self._standing_by_for)
            self._standing_by_for = ""
            self.context.monitor.name_cluster(self.context.slurm.site_config().text("ClusterName"))
        elif self.lease.rival and self.lease.rival.host != self._standing_by_for:
            self._standing_by_for = self.lease.rival.host
            log.info("standing by, as the sweeper on %s is acting", self._standing_by_for)
        return self.lease.is_held

    def _keep_lease_alive(self, has_ended: threading.Event) -> None:
        while not has_ended.wait(0.2):
            self.lease.keep_alive()

    def _stop_work(self) -> None:
        running = self.sweeper.workers.running
        for work in running:
            work.stop.set()
        wait([work.future for work in running], _STOP_SECONDS)

    def _reload(self) -> None:
        self._is_reload_wanted = False
        try:
            config = self.load()
            self.context.reconfigure(config, backends.choose(config, self.lock, log.info))
        except GpucheckError as error:
            log.error("the old config stays in use: %s", error)
            self.context.monitor.notify("error", text=f"the old config stays in use: {error}")
            return
        self.lease.slurm = self.context.slurm
        self.context.monitor.reconfigure(config)
        self._retest_if_reconfigured()
        log.info("reloaded %s", config.path)

    def _retest_if_reconfigured(self) -> None:
        """A changed config may be the cure, so no node waits out its back-off."""
        archive = self.context.archive
        digest = hashlib.sha256(json.dumps(self.context.config.tables, default=str).encode()).hexdigest()
        if archive.read(lambda history: history.noted("sweeper", "config"), None) == digest:
            return
        busy = self.sweeper.workers.nodes_in()
        waiting = [i for i in archive.incidents().values() if i.stage is Stage.WAITING and i.node not in busy]
        archive.keep({incident.node: incident._replace(due=0) for incident in waiting})
        archive.write(lambda history: history.note("sweeper", {"config": digest}))

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self._is_reload_wanted = True
        else:
            self._stopping.set()
        self.wake()

    def wake(self) -> None:
        with suppress(BlockingIOError):
            self._bell.send(b".")
