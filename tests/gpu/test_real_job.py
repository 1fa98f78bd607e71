"""`gpucheck job` on real NCCL under real Slurm: 20 jobs, each with a fault in a rank chosen at random."""

import random
import time

import pytest

from tests.support import gpu_trials
from tests.support.ordinary_user import share_python
from tests.support.planted import verdict

pytestmark = [pytest.mark.gpu, pytest.mark.alone, pytest.mark.slurm, pytest.mark.timeout(900)]
RUNS = 20


def test_each_fault_is_told_and_no_bystander_is_blamed(make_cluster):
    clusters = [make_cluster(**gpu_trials.CLUSTER) for _ in gpu_trials.LAUNCHES]
    for cluster in clusters:
        share_python(cluster)
    right = wrongly_blamed = 0
    next_job = gpu_trials.prepare(clusters[0], gpu_trials.LAUNCHES[0])
    for run, fault in enumerate([*gpu_trials.FAULTS, *reversed(gpu_trials.FAULTS)][:RUNS]):
        launch, rank = gpu_trials.LAUNCHES[run % 2], random.randrange(4)
        job, other = next_job, (run + 1) % 2
        next_job = gpu_trials.prepare(clusters[other], gpu_trials.LAUNCHES[other])
        gpu_trials.release(job)
        gpu_trials.plant(job, fault, rank)
        began = time.monotonic()
        diagnosis = job.diagnose(user="user")
        state, named = verdict(diagnosis)
        expected_state, is_named = gpu_trials.FAULTS[fault]
        is_right = (state, named) == (expected_state, [rank] if is_named else [])
        if fault == "gpuspin":
            is_right = is_right and "cannot single out a rank" in diagnosis["summary"]
        right += int(is_right)
        wrongly_blamed += len(set(named) - {rank}) + sum(c["suspect_node"] for c in diagnosis["culprits"])
        print(
            f"{fault} in rank {rank}, {launch['launcher']}: {state}, {diagnosis['cause']}, ranks {named}, "
            f"{time.monotonic() - began:.1f} s{'' if is_right else ' WRONG: ' + str(diagnosis)}"
        )
        gpu_trials.end(job)
    print(f"{right} of {RUNS} right, {wrongly_blamed} wrongly blamed")
    assert right >= RUNS - 1 and not wrongly_blamed


def test_real_ras_names_a_sleeping_rank_and_is_asked_only_on_request(make_cluster):
    cluster = make_cluster(**gpu_trials.CLUSTER)
    share_python(cluster)
    job = gpu_trials.start(cluster, gpu_trials.LAUNCHES[1])
    gpu_trials.plant(job, "sleep", 2)
    assert "RAS" not in str(job.diagnose()["evidence"])
    asked = job.diagnose("--ras")
    assert f"process {(job.folder / 'pid.2').read_text()} has launched fewer" in str(asked["evidence"])
    assert (verdict(asked), asked["confidence"]) == (("hung", [2]), "high")
    job.cure(2, "USR1")
