"""The work that runs beside the sweeper's passes, and when each kind was last tried."""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Executor, Future
from typing import NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote.steps import Cancelled
from slurm_gpucheck.sweeper.context import Context, log

TEST, IDLE_TEST, SUSPECT_TEST, REBOOT, RECOVERY = "test", "idle test", "suspect test", "reboot", "recovery"
FAILED = "failed"  # stands for a kind of work, in the record of when a node's last one raised an error
Job = Callable[[threading.Event], object]  # it is given the event that asks it to stop


class Work(NamedTuple):
    """Until it ends, it alone changes its nodes' incidents."""

    kind: str
    nodes: Collection[str]
    future: "Future[object]"
    stop: threading.Event
    fence: str = ""


class Workers:
    def __init__(self, context: Context, pool: Executor, wake: Callable[[], None]) -> None:
        self.context, self.pool, self.wake = context, pool, wake
        self.running: list[Work] = []
        self.errors = 0
        self.started = context.now()
        self.horizon: float | None = None  # for `--once`: what falls due after this waits for another run
        self._last_tried: dict[tuple[str, str], float] = {}  # by kind and subject
        self._rests_until: dict[str, float] = {}  # by kind, on the monotonic clock

    def start(
        self,
        kind: str,
        job: Job,
        nodes: Collection[str] = (),
        fence: str = "",
        stop: threading.Event | None = None,
    ) -> None:
        stop = stop or threading.Event()
        future = self.pool.submit(job, stop)
        self.running.append(Work(kind, nodes, future, stop, fence))
        future.add_done_callback(lambda _: self.wake())

    def collect(self) -> None:
        """Forgets the work that has ended, and reports its errors."""
        ended = [work for work in self.running if work.future.done()]
        self.running = [work for work in self.running if work not in ended]
        for work in ended:
            error = work.future.exception()
            if error and not isinstance(error, Cancelled):
                self.errors += 1
                is_a_bug = not isinstance(error, GpucheckError)
                log.error("%s failed: %s", work.kind, error, exc_info=error if is_a_bug else None)
                self.context.monitor.notify("error", list(work.nodes), None, f"{work.kind} failed: {error}")
                self.note_try(FAILED, work.nodes)

    def is_running(self, kind: str) -> bool:
        return any(work.kind == kind for work in self.running)

    def rest(self, kind: str, seconds: float) -> None:
        self._rests_until[kind] = time.monotonic() + seconds

    def is_resting(self, kind: str) -> bool:
        return time.monotonic() < self._rests_until.get(kind, 0.0)

    def nodes_in(self, *kinds: str) -> set[str]:
        """With no kind given, of all work."""
        return {node for work in self.running if not kinds or work.kind in kinds for node in work.nodes}

    def may_try(self, kind: str, subject: str, every: float) -> bool:
        """Under `--once`, each thing is tried once. A clock that was set back delays nothing."""
        last = self._last_tried.get((kind, subject))
        return last is None or (self.horizon is None and abs(self.context.now() - last) >= every)

    def note_try(self, kind: str, subjects: Collection[str]) -> None:
        self._last_tried.update({(kind, subject): self.context.now() for subject in subjects})
