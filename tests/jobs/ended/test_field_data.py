"""Real jobs with a planted fault, and logs from public reports, against their labels."""

import pytest

from slurm_gpucheck.config import Config, toml
from slurm_gpucheck.jobs.ended.diagnose import diagnose_files
from tests.support.job_output import verdict

pytestmark = pytest.mark.samples

RECORDED = {
    "none-0": ("healthy", "none", []),
    "checkpoint-0": ("healthy", "none", []),
    "sleep-2": ("hung", "application", [2]),
    "stop-1": ("hung", "application", [1]),
    "slow-1": ("slow", "application", [1]),
    "gpuspin-3": ("hung", "unknown", []),  # nothing in the recording differs between its ranks
    "assert-3-dead": ("failed", "application", [3]),
    "kill-2-dead": ("failed", "application", [2]),
    "oom-1-dead": ("failed", "application", [1]),
    "raise-0-dead": ("failed", "application", [0]),
    "sleep-3-dead": ("failed", "application", [3]),
    "sleep-3-dead/output.txt": ("failed", "application", [3]),
}


def judged(path):
    return verdict(diagnose_files([str(path)], config=Config()))


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_jobs(samples, name):
    assert judged(samples.parent / "field-data/recorded-jobs" / name) == RECORDED[name]


@pytest.mark.parametrize("kind", ["job-logs", "flight-recorder"])
def test_public_reports(samples, kind):
    folder = samples.parent / "field-data" / kind
    labels = toml.parse((folder / "expected.toml").read_text())
    assert labels
    for name, label in labels.items():
        state, cause, ranks = judged(folder / name)
        causes = label["cause"] if isinstance(label["cause"], list) else [label["cause"]]
        labelled_ranks = [label["rank"]] if "rank" in label else label.get("ranks", [])
        assert state in ("failed", "hung") and cause in causes and ranks == labelled_ranks, name
