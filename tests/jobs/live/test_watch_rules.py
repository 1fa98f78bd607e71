"""When the watch looks and requeues, and which nodes are black holes."""

from dataclasses import replace

import pytest

from slurm_gpucheck.config.watch import WatchSettings
from slurm_gpucheck.jobs.black_holes import black_holes
from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, State
from slurm_gpucheck.jobs.live import watch_rules
from slurm_gpucheck.jobs.live.tasks import Glance
from slurm_gpucheck.jobs.live.watch_rules import Watched
from slurm_gpucheck.slurm.model import Job, JobDetails

SETTINGS = WatchSettings()
HUNG = Diagnosis(State.HUNG, Cause.APPLICATION, Confidence.HIGH, "", (Culprit(2, "n1", None, ""),))
BATCH_JOB = JobDetails("7", "running", 1000, is_batch=True, may_requeue=True)


@pytest.mark.parametrize(
    ("age", "silence", "has_written", "wait"),
    [
        (900, 20, True, 580),  # it prints
        (900, 600, True, 0),  # it has fallen silent
        (900, 900, False, 600),  # it has not printed yet
        (900, 5000, True, 600),  # only its last run has
        (1800, 1800, False, -1200),
        (900, None, False, 600),  # it has no output file
        (1800, None, False, 0),
        (3600, 20, True, 0),  # it prints, and has not been sampled for six quiet times
    ],
)
def test_when_the_ranks_are_sampled(age, silence, has_written, wait):
    glance = Glance(silence, has_written, asks_for_requeue=False)
    assert watch_rules.seconds_until_look(Watched.new(0, SETTINGS), glance, age, SETTINGS) == wait


def test_a_job_that_prints_must_look_hung_for_a_whole_quiet_time():
    prints, silent = Glance(3, True, False), Glance(600, True, False)
    assert not watch_rules.has_stalled_long_enough(5000, prints, 5599, SETTINGS)
    assert watch_rules.has_stalled_long_enough(5000, prints, 5600, SETTINGS)
    assert watch_rules.has_stalled_long_enough(5000, silent, 5000, SETTINGS)


def test_two_looks_agree_only_on_the_same_ranks():
    assert watch_rules.agree(HUNG, HUNG)
    assert not watch_rules.agree(HUNG, replace(HUNG, culprits=(Culprit(3, "n1", None, ""),)))
    assert not watch_rules.agree(replace(HUNG, culprits=()), replace(HUNG, state=State.HEALTHY, culprits=()))


@pytest.mark.parametrize(
    ("policy", "option", "comment", "wanted"),
    [
        ("asked", False, "", False),
        ("asked", True, "", True),
        ("asked", False, "run 3; GPUCHECK=deep,requeue-on-hang", True),
        ("asked", False, "no-gpucheck=requeue-on-hang", False),
        ("never", True, "gpucheck=requeue-on-hang", False),
        ("always", False, "", True),
    ],
)
def test_only_the_site_or_the_job_can_ask_for_a_requeue(policy, option, comment, wanted):
    job, settings = BATCH_JOB._replace(comment=comment), WatchSettings({"requeue": policy})
    assert watch_rules.wants_requeue(job, Glance(700, True, option), settings) == wanted


def test_what_stands_in_the_way_of_a_requeue():
    assert not watch_rules.obstacle_to_requeue(BATCH_JOB._replace(restarts=2), HUNG, SETTINGS)
    for change in ({"is_batch": False}, {"may_requeue": False}, {"restarts": 3}):
        assert watch_rules.obstacle_to_requeue(BATCH_JOB._replace(**change), HUNG, SETTINGS)
    assert watch_rules.obstacle_to_requeue(BATCH_JOB, replace(HUNG, confidence=Confidence.LOW), SETTINGS)


OUTCOMES = {
    "dies": ("failed", 3),
    "fails-late": ("failed", 500),
    "ends": ("completed", 3),
    "cancelled": ("cancelled", 3),
}


@pytest.mark.parametrize(
    ("story", "holes"),
    [
        ("1 dies n1; 2 dies n1; 1 dies n1", ["n1"]),
        ("1 ends n2; 1 dies n1; 2 dies n1; 3 cancelled n1; 3 dies n1; 2 ends n3", ["n1"]),
        ("1 dies n[1-2]; 2 dies n[1,3]; 3 dies n[1,4]", ["n1"]),
        ("1 dies n1; 1 dies n1; 1 dies n1; 1 dies n1", []),  # one user's bug
        ("1 dies n1; 2 dies n1", []),
        ("1 dies n1; 2 dies n1; 3 ends n1; 1 dies n1", []),
        ("1 dies n1; 2 dies n1; 1 dies n1; 3 ends n1", []),  # it has recovered
        ("1 fails-late n1; 2 fails-late n1; 3 fails-late n1", []),
        ("1 dies n1; 2 dies n1; 3 dies n1; 1 dies n2; 2 dies n2; 3 dies n2", []),  # they die everywhere
    ],
)
def test_black_holes(story, holes):
    jobs = []
    for number, line in enumerate(story.split("; "), 1):
        user, outcome, nodes = line.split()
        state, seconds = OUTCOMES[outcome]
        jobs.append(Job(str(number), state, nodes=nodes, start=number, end=number + seconds, uid=int(user)))
    assert [hole.node for hole in black_holes(jobs, 1000)] == holes
