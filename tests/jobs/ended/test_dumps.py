"""Flight-recorder dumps: who is named, and what a hostile file cannot do."""

import os
import pickle

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs.ended import gather
from slurm_gpucheck.jobs.ended.diagnose import diagnose_files
from tests.support.job_output import entry, traceback, verdict, watchdog, write_dumps

DONE = [entry(10, "completed")]
WAITS = [*DONE, entry(11)]
NOBODY = ("hung", "unknown", [])


def diagnose(folder):
    return diagnose_files([str(folder)], config=Config())


def all_but(rank, entries, others=WAITS):
    return dict.fromkeys(range(4), others) | {rank: entries}


CASES = {
    "one never calls": (all_but(2, DONE), ("hung", "application", [2])),
    "one leaves no dump": (dict.fromkeys([0, 1, 3], WAITS), ("hung", "unknown", [2])),
    "most leave no dump": ({0: WAITS}, NOBODY),
    "all wait": (all_but(0, WAITS), NOBODY),
    "none waits": (all_but(0, DONE, DONE), ("unknown", "unknown", [])),
    "only one calls": (all_but(1, WAITS, DONE), ("hung", "application", [])),
    "one calls another collective": (
        all_but(1, [*DONE, entry(11, name="broadcast")]),
        ("hung", "application", [1]),
    ),
    "one gives another size": (all_but(3, [*DONE, entry(11, size=9)]), ("hung", "application", [3])),
    "one GPU is behind": (all_but(1, [entry(10), entry(11)]), ("hung", "unknown", [1])),
    "one GPU never begins": (all_but(3, WAITS, [*DONE, entry(11, "started")]), ("hung", "unknown", [3])),
    "the root of a broadcast is ahead": (
        all_but(0, [entry(11, "completed", "broadcast")], [entry(11, name="broadcast")]),
        NOBODY,
    ),
    "a rank held up in another group is a victim": (
        {0: WAITS, 1: WAITS, 2: [*DONE, entry(5, group="7")], 3: DONE},
        ("hung", "application", [3]),
    ),
    "a peer of a receive counts within its group": (
        {0: DONE, 1: DONE, 2: [*DONE, entry(0, name="recv 0<-1", group="7")], 3: WAITS[:1]},
        ("hung", "application", [3]),
    ),
    "an earlier run's dump is not this run's": (
        all_but(2, [entry(99, "completed") | {"time_created_ns": 10**18}]),
        ("hung", "unknown", [2]),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_verdict(case, tmp_path):
    entries, expected = CASES[case]
    write_dumps(tmp_path, entries, groups={"7": [2, 3]})
    assert verdict(diagnose(tmp_path)) == expected


def test_json_dumps_read_like_pickles(tmp_path):
    write_dumps(tmp_path, all_but(2, []), as_json=True)
    assert verdict(diagnose(tmp_path)) == ("hung", "application", [2])


def test_the_output_clears_a_rank_with_no_dump_and_gives_the_cause(tmp_path):
    write_dumps(tmp_path, dict.fromkeys([0, 1, 3], WAITS))
    (tmp_path / "job.log").write_text(watchdog(0, 1, 2, 3))
    assert verdict(diagnose(tmp_path)) == ("failed", "unknown", [])
    (tmp_path / "job.log").write_text(traceback(2, "CUDA error: uncorrectable ECC error") + watchdog(0, 1, 3))
    assert verdict(diagnose(tmp_path)) == ("failed", "gpu", [2])


def test_a_pickles_code_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "trace_0").write_bytes(pickle.dumps({"entries": [Payload()]}, protocol=2))
    diagnosis = diagnose(tmp_path)
    assert not (tmp_path / "ran").exists()
    assert diagnosis.state.value == "unknown" and "holds code" in diagnosis.unread[0]


DAMAGED = {
    "cut short": pickle.dumps({"entries": WAITS}, protocol=2)[:-30],
    "of other types": pickle.dumps({"entries": [{"process_group": 5}], "pg_config": 1}, protocol=2),
    "deep JSON": b'{"pg_config": ' + b"[" * 200_000,
    "a key nested a million deep": b"\x80\x02})" + b"\x85" * 1_000_000 + b"Ns.",
    "a key that doubles 60 times": b"\x80\x02})" + b"2\x86" * 60 + b"Ns.",
    "a memo of gigabytes": b"\x80\x02Nr\xff\xff\xff\x7f.",
    "too large": b"\x80\x02" + bytes(3 << 20),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_bad_dump_is_reported_and_the_rest_are_judged(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(gather, "_DUMP_CPU_SECONDS", 0.3)
    monkeypatch.setattr(gather, "_LARGEST_DUMP", 2 << 20)
    write_dumps(tmp_path, all_but(2, DONE))
    (tmp_path / "trace_0").write_bytes(DAMAGED[kind])
    diagnosis = diagnose(tmp_path)
    assert verdict(diagnosis) == ("hung", "application", [2])
    assert "trace_0" in diagnosis.unread[0]


def test_a_rank_whose_dump_is_damaged_is_not_blamed_for_leaving_none(tmp_path):
    write_dumps(tmp_path, all_but(0, WAITS))
    (tmp_path / "trace_1").write_bytes(DAMAGED["cut short"])
    assert verdict(diagnose(tmp_path)) == NOBODY
