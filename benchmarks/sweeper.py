"""One planning pass against a bare `sinfo`, and how soon a node is back once its fault has gone."""

import resource
import subprocess
import sys
import time
from concurrent.futures import Future
from statistics import median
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


class CountingRunner(Runner):
    calls = 0

    def run(self, *words, **more):
        self.calls += 1
        return super().run(*words, **more)


def measure_passes():
    """Each pass is a new sweeper's, so it plans a full load of tests. Its pool starts none of them."""
    site, pool = config.load(), SimpleNamespace(submit=lambda *_: Future())
    runner = CountingRunner(site.section(SlurmSettings))
    context = Context(site, CommandSlurm(runner), Archive(), Monitor(site))
    passes, floors = [], []
    for _ in range(runs := 21):
        floors.append(seconds(lambda: subprocess.check_output(["sinfo"])))
        passes.append(seconds(Sweeper(context, pool).one_pass))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(
        f"pass {1000 * median(passes):.0f} ms (the first {1000 * passes[0]:.0f}), "
        f"sinfo {1000 * median(floors):.0f} ms, ratio {median(passes) / median(floors):.2f}; "
        f"{runner.calls / runs:g} Slurm calls; {peak_mb:.0f} MB"
    )
    assert len(context.archive.incidents()) == sum(node.out_of_service for node in context.slurm.nodes())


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
            print(f"{nodes:,} nodes, {nodes // 10} drained: {result}")
    measure_returns()
