"""The history's file is damaged, removed or of another format, or the clock is wrong."""

import shutil
import sqlite3
from pathlib import Path

import pytest

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.history.schema import NewerHistory
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.incident import Incident, Stage
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.sweeper.archive import Archive
from slurm_gpucheck.sweeper.duties.pruning import prune_history

RELEASED = Path(__file__).parents[1] / "released/aa7fd44/history.sqlite"
DAY, NOW = 86400, 2e9
INCIDENT = Incident("n1", Reason("reset", "hung", "memory"), NOW, owed=frozenset({"memory"}))


@pytest.fixture
def path(tmp_path):
    history = History(str(path := tmp_path / "state/history.sqlite"))
    history.add(*(Event(NOW - day * DAY, "n9", Kind.PASSED, "x" * 200) for day in range(400)))
    history.save(INCIDENT)
    history.close()
    return path


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: bytes(100) + data[100:],
        lambda data: data[:8192] + b"\xff" * (len(data) - 8192),
    ],
    ids=["truncated", "head zeroed", "pages overwritten"],
)
def test_a_damaged_history_is_set_aside_and_the_sweeper_goes_on(path, damage):
    path.write_bytes(damaged := damage(path.read_bytes()))
    archive = Archive(str(path), (alarms := []).append)
    archive.keep({"n1": INCIDENT})
    assert HistoryReader(str(path)).incidents() == {"n1": INCIDENT} and not archive.trouble
    (aside,) = path.parent.glob("*.damaged-*[0-9]")
    assert aside.read_bytes() == damaged and str(aside) in alarms[0]


def test_a_sound_history_is_kept(path):
    assert Archive(str(path), pytest.fail).incidents() == {"n1": INCIDENT}


def test_one_bad_incident_costs_no_other_and_is_reported_once(path):
    history = History(str(path))
    history.query("INSERT INTO incidents VALUES ('n2', CAST(x'7b22ff' AS TEXT))")
    assert Archive(str(path), (alarms := []).append).incidents() == {"n1": INCIDENT}
    assert len(alarms) == 1 and "incident of n2" in alarms[0]
    assert Archive(str(path), pytest.fail).incidents() == {"n1": INCIDENT}


def test_a_bad_incident_of_an_older_format_is_reported_too(tmp_path):
    path = shutil.copy(RELEASED, tmp_path)
    with sqlite3.connect(path) as connection:
        connection.execute("UPDATE records SET fields = '{' WHERE node = 'n4'")
    assert "n5" in Archive(path, (alarms := []).append).incidents()
    assert len(alarms) == 1 and "incident of n4 in" in alarms[0]


def test_a_removed_history_is_made_anew_with_the_open_incidents(path):
    archive = Archive(str(path), (alarms := []).append)
    shutil.rmtree(path.parent)
    archive.flush()
    assert HistoryReader(str(path)).incidents() == {"n1": INCIDENT} and "removed" in alarms[0]


def test_a_later_releases_history_is_refused_and_left_as_it_is(path):
    with sqlite3.connect(path) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(NewerHistory):
        Archive(str(path))
    assert not list(path.parent.glob("*damaged*"))


def test_the_records_of_format_1_become_incidents(tmp_path):
    path = str(shutil.copy(RELEASED, tmp_path))
    as_read, events = HistoryReader(path).incidents(), HistoryReader(path).events()
    migrated = History(path)
    assert migrated.incidents() == as_read and migrated.events() == events
    assert len(as_read) == 15 and {each.stage for each in as_read.values()} == set(Stage) - {Stage.TAKEN}
    assert all(each.reason.owed <= each.owed for each in as_read.values())


@pytest.mark.parametrize(
    ("clock_error_days", "fewest", "most"), [(0, 365, 366), (730, 360, 365), (-730, 400, 400)]
)
def test_old_history_is_dropped_but_a_wrong_clock_drops_next_to_nothing(path, clock_error_days, fewest, most):
    history, now = History(str(path)), NOW + clock_error_days * DAY
    history.add(Event(now, "n8", Kind.PASSED))
    for minute in range(50):
        prune_history(now + 60 * minute, 365, history)
    assert fewest <= len(history.events(nodes=["n9"])) <= most
