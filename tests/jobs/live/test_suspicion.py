"""What bounds the cost of a suspicion, which a user's own output can raise."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, State
from slurm_gpucheck.monitoring.monitor import Monitor
from slurm_gpucheck.slurm.model import Job, Node, Reservation
from slurm_gpucheck.sweeper import duties, suspicion
from slurm_gpucheck.sweeper.archive import Archive
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.duties.failed_jobs import follow_completing_jobs
from slurm_gpucheck.sweeper.workers import Workers

NAMES = [f"n{number}" for number in range(1, 13)]


class ReservingSlurm:
    """n12 is drained by a person. It has no way to drain a node."""

    def __init__(self):
        self.minutes, self.jobs, self.time = {}, [], 1e9

    def nodes(self, names):
        return [Node(name, frozenset(["idle", "drain"] if name == "n12" else ["idle"])) for name in names]

    def reservations(self):
        return [Reservation(f"gpucheck-suspect.{node}", node, True) for node in self.minutes]

    def reserve(self, name, nodes, minutes):
        self.minutes[nodes[0]] = minutes

    def running_jobs(self):
        return self.jobs


@pytest.fixture
def sweeper(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCHECK_STATE_DIR", str(tmp_path))

    def make(**tables):
        config, slurm = Config(tables), ReservingSlurm()
        return Context(config, slurm, Archive(), Monitor(config), now=lambda: slurm.time), slurm

    return make


def test_few_nodes_are_reserved_and_never_one_that_is_out_of_service(sweeper):
    context, slurm = sweeper()
    suspicion.keep_for_test(context, NAMES)
    suspicion.keep_for_test(context, NAMES)
    assert len(slurm.minutes) == 8 and "n12" not in slurm.minutes


def test_a_node_is_tested_on_suspicion_once_in_six_hours(sweeper):
    context, slurm = sweeper()
    for hours_later, is_reserved in ((0, True), (5, False), (1, True)):
        slurm.time += 3600 * hours_later
        slurm.minutes.clear()
        suspicion.keep_for_test(context, ["n1"])
        assert bool(slurm.minutes) == is_reserved


def test_nothing_is_reserved_in_observe_mode(sweeper):
    context, slurm = sweeper(mode="observe")
    suspicion.keep_for_test(context, ["n1"])
    assert not slurm.minutes


def test_a_reservation_outlasts_a_job_across_nodes_but_not_a_small_one(sweeper):
    context, slurm = sweeper()
    slurm.jobs = [
        Job("1", "running", nodes="n[1-2]", node_count=2, end=slurm.time + 7200),
        Job("2", "running", nodes="n3", node_count=1, end=slurm.time + 86400),
    ]
    suspicion.keep_for_test(context, ["n1", "n3"])
    assert slurm.minutes == {"n1": 180, "n3": 60}


@pytest.mark.parametrize(
    ("blamed", "is_suspect", "suspects"),
    [(["n1", "n1"], True, ["n1"]), (["n1"], False, []), (["n12"], True, []), (NAMES[:5], True, [])],
    ids=["one node", "the job's own fault", "not the job's node", "too many"],
)
def test_which_culprits_become_suspects(blamed, is_suspect, suspects):
    culprits = tuple(Culprit(None, node, None, "why", is_suspect) for node in blamed)
    diagnosis = Diagnosis(State.FAILED, Cause.GPU, Confidence.HIGH, "", culprits, nodes=tuple(NAMES[:8]))
    assert [each.node for each in suspicion.suspicions_in(diagnosis, "1", 1000)] == suspects


@pytest.mark.parametrize(("seconds_to_read", "readings"), [(0.1, 20), (3.0, 2)])
def test_a_large_queue_is_read_less_often(sweeper, monkeypatch, seconds_to_read, readings):
    """A node is completing for a minute, and a pass comes each second."""
    context, slurm = sweeper()
    began, calls = slurm.time, []

    def completing_jobs():
        calls.append(slurm.time)
        slurm.time += seconds_to_read
        return []

    def run_at_once(job, stop):
        (done := Future()).set_result(job(stop))
        return done

    slurm.completing_jobs = completing_jobs
    monkeypatch.setattr("time.monotonic", lambda: slurm.time)
    monkeypatch.setattr(duties, "_all_plans", lambda: {"completing jobs": follow_completing_jobs})
    workers = Workers(context, SimpleNamespace(submit=run_at_once), lambda: None)
    view = SimpleNamespace(
        context=context, workers=workers, nodes={"n1": Node("n1", frozenset(["completing"]))}
    )
    while slurm.time < began + 60:
        workers.collect()
        duties.start_those_due(view)
        slurm.time += 1
    assert len(calls) == readings
