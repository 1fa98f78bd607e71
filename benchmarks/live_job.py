"""`gpucheck job` on a running job: the time to judge many ranks, the time to a verdict, and the job's loss.

With an NVIDIA GPU the job is four NCCL ranks on that card; without one, it runs over Gloo.
"""

import itertools
import json
import os
import statistics
import time

from benchmarks.cluster import started
from slurm_gpucheck.jobs.live.judge import judge
from slurm_gpucheck.jobs.live.samples import NodeSample
from slurm_gpucheck.remote import codec
from tests.support import gpu_trials
from tests.support import rank_samples as simulated
from tests.support.ordinary_user import share_python
from tests.support.planted import verdict
from tests.support.rank_samples import LOADER, SYNC, at, rank

RANKS, CULPRIT, LOOKS = 16_384, 9_001, 8


def judging():
    starved = rank("R", at(SYNC, 0.98, LOADER, 0.02), simulated.STARVED_GPU)
    jobs = {
        "healthy": (rank("R", at(SYNC, 0.9, LOADER, 0.1), simulated.WORKING_GPU), None),
        "hung": (rank("R", at(SYNC), simulated.SPINNING_GPU), rank("t", at(LOADER), simulated.IDLE_GPU)),
        "slow": (starved, rank("tttR", at(LOADER, 0.8, SYNC, 0.2), simulated.STARVED_GPU, wakeups=12)),
    }
    for state, (usual, odd) in jobs.items():
        nodes = simulated.job(usual, {CULPRIT: odd} if odd else {}, size=RANKS, ranks_a_node=8)
        answers = json.dumps(codec.encode(nodes))
        began = time.process_time()
        nodes = codec.decode(list[NodeSample], json.loads(answers))
        decoded = time.process_time()
        diagnosis = judge(nodes)
        judged = time.process_time()
        assert verdict(diagnosis.to_json()) == (state, [CULPRIT] if odd else [])
        print(f"{RANKS:,} simulated ranks, {state}: judged in {judged - decoded:.2f} s of CPU", end=" ")
        print(f"({decoded - began:.2f} s more to decode their samples)")


def pace(steps, spans):
    """The mean time between two lines of output, for the lines within those spans."""
    gaps = [b - a for a, b in itertools.pairwise(steps) if any(s <= a and b <= e for s, e in spans)]
    return statistics.fmean(gaps)


def looking():
    backend = "nccl" if os.path.exists("/dev/nvidiactl") else "gloo"
    with started(**gpu_trials.CLUSTER) as cluster:
        share_python(cluster)
        job = gpu_trials.start(cluster, gpu_trials.LAUNCHES[1], backend)
        time.sleep(5)  # the card warms up
        looks, rests = [], []
        for _ in range(LOOKS):
            began = time.time()
            assert verdict(job.diagnose()) == ("healthy", [])
            looks.append((began, time.time()))
            time.sleep(time.time() - began)
            rests.append((looks[-1][1], time.time()))
        steps = job.steps
        losses = [
            pace(steps, [look]) / pace(steps, [rest]) - 1 for look, rest in zip(looks, rests, strict=True)
        ]
        error = statistics.stdev(losses) / LOOKS**0.5
        loss = statistics.fmean(losses)
        print(f"{backend}: a step takes {loss:+.2%} (standard error {error:.2%}) during a look")
        seconds = [end - start for start, end in looks]
        print(f"a verdict takes {statistics.median(seconds):.1f} s, and at most {max(seconds):.1f} s")


if __name__ == "__main__":
    judging()
    looking()
