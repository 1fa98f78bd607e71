"""The sweeper's passes against a bare `sinfo`, and how soon a node is back once its fault has gone."""

import resource
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from statistics import mean, median
from types import SimpleNamespace

from benchmarks.cluster import seconds, started
from slurm_gpucheck import config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.incident import Watch
from slurm_gpucheck.monitoring.monitor import Monitor
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.runner import Runner
from slurm_gpucheck.sweeper.archive import Archive
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.sweeper import Sweeper
from tests.support import fleet
from tests.support.cluster import BIN, wait_until

TARGET = 1.8
ON_NODES = ("test", "look", "evidence", "journal", "roll call")  # kinds of work


class CountingRunner(Runner):
    calls = 0

    def run(self, *words, **more):
        self.calls += 1
        output = super().run(*words, **more)
        # Slurm soon notices that the nodes have no slurmd, and the sweeper would then plan nothing for them.
        return output.replace("+not_responding", "")


class Planner(Sweeper):
    """It starts nothing on nodes, as they have no slurmd. Its other duties can run inside the pass."""

    def __init__(self, context, runs_duties):
        super().__init__(context, SimpleNamespace(submit=lambda *_: Future()))
        leave_pending = self.workers.start

        def start(kind, job, *more):
            if runs_duties and kind not in ON_NODES:
                job(threading.Event())
            else:
                leave_pending(kind, job, *more)

        self.workers.start = start


def compare(label, one_pass, runner, runs, average):
    runner.calls, passes, floors = 0, [], []
    for _ in range(runs):
        floors.append(seconds(lambda: subprocess.check_output(["sinfo"])))
        passes.append(seconds(one_pass))
    ours, floor = 1000 * average(passes), 1000 * average(floors)
    print(
        f"  {label}: {ours:.0f} ms against {floor:.0f} ms, ratio {ours / floor:.2f}; "
        f"{runner.calls / runs:.1f} Slurm calls"
    )


def measure_passes():
    site, skipped = config.load(), SimpleNamespace(seconds=0)
    runner = CountingRunner(site.section(SlurmSettings))
    slurm = CommandSlurm(runner)
    context = Context(site, slurm, Archive(), Monitor(site), now=lambda: time.time() + skipped.seconds)
    print(f"  the first pass, on a new history: {1000 * seconds(Planner(context, False).one_pass):.0f} ms")

    def planning_pass():
        new = Planner(context, False)
        new.one_pass()
        assert new.workers.is_running("test"), {node.states for node in slurm.nodes()}

    compare("a new sweeper's pass, which plans a full load of tests", planning_pass, runner, 21, median)

    running = Planner(context, True)
    running.one_pass()  # it copies each reason to its node's Extra field, as a hook would have
    for work in running.workers.running:
        if work.fence:
            slurm.reserve(work.fence, list(work.nodes))

    def next_pass():
        skipped.seconds += context.settings.interval_seconds
        running.one_pass()

    compare(f"a running sweeper's pass (target {TARGET} at 4,000 nodes)", next_pass, runner, 90, mean)
    print(f"  peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")
    assert len(context.archive.incidents()) == sum(node.out_of_service for node in slurm.nodes())


def measure_returns():
    with started(config='[sweeper]\nchecks = ["fast"]\nrepeat_limit = 0\n') as cluster:
        daemon = cluster.start(BIN / "gpucheck", "sweep", stderr=subprocess.DEVNULL)
        machine, history, times = cluster.machines["n1"], History(f"{cluster.state_dir}/history.sqlite"), []
        for number in range(5):
            machine.change(nvml={"1.ecc_unc_volatile": 2})
            cluster.health_check("n1")
            wait_until(
                lambda: any(each.watch is Watch.ON for each in history.incidents().values()), "a failed test"
            )
            time.sleep(number * 0.7)  # the repair falls anywhere in the sweeper's interval
            machine.repair()
            times.append(seconds(lambda: wait_until(lambda: not history.incidents(), "the resume")))
        cluster.signal_sweeper("TERM")
        daemon.wait()
    print(f"back in service {min(times):.1f} to {max(times):.1f} s after the repair, its checks included")


if __name__ == "__main__" and sys.argv[1:]:
    measure_passes()
elif __name__ == "__main__":
    for nodes in (400, 4000):
        with started(nodes=1, MC_FAKE_NODES=nodes - 1) as cluster:
            fleet.fill(cluster, nodes - 1, nodes // 10, events=10_000)
            result = cluster.run(
                sys.executable, "-m", "benchmarks.sweeper", "passes", env={"PYTHONPATH": sys.path[0]}
            )
            print(f"{nodes:,} nodes, {nodes // 10} drained:\n  {result}")
    measure_returns()
