"""A running job that has lost ranks is judged by its output too."""

import os
from types import SimpleNamespace

import pytest

from slurm_gpucheck.api.job import diagnose
from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, State
from slurm_gpucheck.jobs.live import running
from slurm_gpucheck.slurm.model import JobDetails
from tests.support.job_output import traceback, verdict, watchdog

OWN_ERROR = traceback(1, "KeyError: 7")
SILENCE = "world_size=4\n" + watchdog(0, 1, 3)


@pytest.mark.parametrize(
    ("missing", "text", "rank"),
    [((), OWN_ERROR, 2), ((1,), OWN_ERROR, 1), ((0, 1, 3), SILENCE, 2)],
    ids=["none is lost", "a lost rank's error came first", "the output knows less"],
)
def test_the_output_counts_only_where_it_knows_more(tmp_path, monkeypatch, missing, text, rank):
    (tmp_path / "out").write_text(text)
    stopped = (Culprit(2, "n1", None, "is stopped"),)
    live = Diagnosis(
        State.HUNG, Cause.APPLICATION, Confidence.HIGH, "", stopped, ranks=(2,), missing_ranks=missing
    )
    monkeypatch.setattr(running, "diagnose_running", lambda *_, **__: live)
    job = JobDetails("7", "running", os.getuid(), stdout=str(tmp_path / "out"))
    diagnosis = diagnose(SimpleNamespace(job=job), Config(), SimpleNamespace(job=lambda _: job))
    assert (verdict(diagnosis), diagnosis.suspect_nodes) == (("hung", "application", [rank]), [])
