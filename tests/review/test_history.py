"""`gpucheck history` writes while it reads, in each of its forms."""

import csv
import json
import sqlite3
import tracemalloc
from contextlib import redirect_stdout

import pytest
from click.testing import CliRunner

from benchmarks import simulated_history
from slurm_gpucheck import api
from slurm_gpucheck.cli import gpucheck, output
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.store import History


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCHECK_STATE_DIR", str(tmp_path))
    return tmp_path / "history.sqlite"


def run(*words):
    return CliRunner().invoke(gpucheck, ["history", *words], catch_exceptions=False)


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("--limit 0", {"limit": 0}),
        ("", {}),
        ("f[2-3] --limit 7", {"nodes": "f[2-3]", "limit": 7}),
        ("--measurements --check memory", {"check": "memory", "events": False}),
        ("--job 9", {"job": 9}),
    ],
)
def test_the_streamed_json_is_the_apis_document(path, words, arguments):
    simulated_history.write(path, 20, 2500, scans=1)
    assert run("--json", *words.split()).stdout == json.dumps(api.history(**arguments).to_json()) + "\n"


def test_a_limit_keeps_the_newest_and_all_come_oldest_first(path):
    times = [5, 1, 3, 3, 9]
    History().add(*(Event(time, "n1", Kind.TESTING, str(place)) for place, time in enumerate(times)))
    assert [event.message for event in api.stream_history().events] == list("12304")
    assert [event.message for event in api.history(limit=3).events] == list("304")


@pytest.mark.parametrize("form", ["--json", "--csv", "", "--measurements", "--measurements --csv"])
def test_memory_does_not_grow_with_the_history(path, form, monkeypatch):
    monkeypatch.setattr(output, "_ROWS_THAT_SET_WIDTHS", 20)
    monkeypatch.setattr(output, "_ROWS_AT_ONCE", 20)
    monkeypatch.setattr("slurm_gpucheck.history.reader._ROWS_AT_ONCE", 20)
    simulated_history.write(path, 36, 2000, scans=1)
    run(*form.split(), "--limit", "1")  # loads the modules
    with open(path.with_name("output"), "w") as file, redirect_stdout(file):
        tracemalloc.start()
        gpucheck(["history", "--limit", "0", *form.split()], standalone_mode=False)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert path.with_name("output").read_text().count(":") > 2000 and peak < 600_000


def test_damage_half_way_still_gives_json_and_exits_3(path):
    simulated_history.write(path, 20, 2500)
    with sqlite3.connect(path) as connection:
        connection.execute("UPDATE events SET evidence = '[' WHERE id = 2400")
    done = run("--json", "--limit", "0")
    document = json.loads(done.stdout)
    assert (done.exit_code, document["status"], len(document["events"])) == (3, "unknown", 2000)
    assert "is damaged" in document["error"] and "is damaged" in done.stderr


def test_a_bad_argument_prints_no_half_of_a_document(path, capsys):
    with pytest.raises(UnicodeEncodeError):
        gpucheck(["history", "--json", "--serial", "\udcff"], standalone_mode=False)
    assert capsys.readouterr().out == ""


def test_a_pipe_gets_one_line_for_a_row_unless_a_width_is_set(path, monkeypatch):
    History().add(Event(1e9, "n1", Kind.HELD, "word " * 40))
    assert len(run().stdout.splitlines()) == 2
    monkeypatch.setenv("GPUCHECK_COLUMNS", "80")
    assert 70 < max(map(len, run().stdout.splitlines())) <= 80 and run().stdout.count("word") == 40


def test_text_stays_text_in_csv(path):
    History().add(Event(1e9, "n1", Kind.HELD, '=cmd|"x",\n1', actor="@root", evidence=("a", "b"), seconds=2))
    [row] = csv.DictReader(run("--csv").stdout.splitlines())
    assert (row["message"], row["actor"], row["evidence"]) == ('\'=cmd|"x",\\n1', "'@root", "a | b")
    assert (row["kind"], row["seconds"], row["check"]) == ("held", "2.0", "")
    assert run("--csv", "--json").exit_code != 0
