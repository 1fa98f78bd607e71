"""`stats`: figures worked out by hand, a public trace, and outages that a real sweeper records."""

import csv
import json
import shutil
import sqlite3
from datetime import datetime
from pathlib import Path

import pytest

from benchmarks import fault_trace
from slurm_gpucheck.api.stats import Row, StatsResult
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.history.store import History
from slurm_gpucheck.review.stats import spells
from slurm_gpucheck.review.stats.groups import periods
from slurm_gpucheck.review.stats.record import Record
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper.duties.outages import bring_up_to_date
from tests.review.hostile import HOSTILE
from tests.review.printed import printed

RELEASED = Path(__file__).parents[1] / "released"
START, HOUR = 1_700_000_000.0, 3600
NODES = [Node(f"n{number}", frozenset({"idle"}), gres="gpu:8") for number in range(1, 11)]


def at(hours):
    return START + hours * HOUR


def spell(node, start, end=None, check="xid", action="reset", closing=Kind.RESUMED):
    yield Event(at(start), node, Kind.DRAINED, check=check, action=action)
    if end is not None:
        yield Event(at(end), node, closing, check=check, seconds=(end - start) * HOUR)


@pytest.fixture
def history(tmp_path):
    return History(str(tmp_path / "history.sqlite"))


def figures(history, since=0, until=100):
    return Record.read(history, NODES, at(since)).ledger(NODES).figures(at(since), at(until))


def test_overlaps_count_once_and_open_outages_until_the_end(history):
    history.add(*spell("n1", 10, 30), *spell("n1", 12, 14, "ecc"), *spell("n1", 28, 36, "ecc"))
    history.add(*spell("n2", -20, 4, closing=Kind.RETURNED), *spell("n3", 90), *spell("gone", 0, 50))
    history.add(*spell("n4", 95, 120, closing=Kind.TAKEN), *spell("n5", 101), *spell("n6", -9, -1))
    found = figures(history)
    assert found.node_hours_out == 26 + 4 + 10 + 5 and found.gpu_hours_lost == 8 * 45
    assert (found.availability, found.incidents, found.still_out) == (0.955, 5, 2)
    assert (found.mtbf_hours, found.fleet_mtbf_hours, found.mttr_hours) == (191, 20, (20 + 2 + 8 + 24) / 4)
    assert found.to_json()["causes"] == {"xid": 3, "ecc": 2}
    halves = figures(history, 0, 13), figures(history, 13, 100)
    assert [(half.node_hours_out, half.incidents) for half in halves] == [(7, 2), (38, 3)]
    record = Record.read(history, NODES, 0)
    assert record.ledger(NODES).of(["n3", "n2"]).figures(at(0), at(100)).availability == pytest.approx(0.93)
    gaps = " ".join(record.gaps(at(-30)))
    assert "no longer has gone" in gaps and "No return is on record for n[3,5]" in gaps and "begins" in gaps


def test_a_node_that_is_drained_again_at_once_is_still_out(history):
    history.add(*spell("n1", 10, 10), *spell("n2", 10, 20), *spell("n2", 20))
    assert (figures(history).node_hours_out, figures(history).still_out) == (90, 1)


def test_the_incident_that_opens_the_history_counts(history):
    history.add(*spell("n1", 1 / 7, 10 / 3))
    assert figures(history, since=1 / 7).incidents == 1


def test_planned_work_is_no_fault_until_a_test_fails(history):
    history.add(*spell("n1", 0, 10, None, None), *spell("n2", 0, 10, "burn-in", None))
    history.add(*spell("n3", 90, None, "maintenance", None))
    found = figures(history)
    assert (found.incidents, found.mtbf_hours, found.mttr_hours) == (0, None, None)
    assert (found.availability, found.availability_without_planned) == (0.97, 1)
    history.add(*spell("n4", 0, None, "burn-in", None), Event(at(4), "n4", Kind.FAILED, check="memory"))
    history.add(Event(at(10), "n4", Kind.RESUMED, check="memory", seconds=10 * HOUR))
    found = figures(history)
    assert (found.to_json()["causes"], found.mttr_hours, found.node_hours_out) == ({"memory": 1}, 6, 40)


def test_a_held_gpu_costs_its_own_hours_and_no_availability(history):
    history.add(Event(at(10), "n1", Kind.GPU_HELD, device="a"), *spell("n1", 5, 20))
    history.add(Event(at(50), "n1", Kind.GPU_RELEASED, device="a"))
    assert figures(history).to_json()["gpu_hours_by_cause"] == {"xid": 120, "held-gpu": 30}
    assert figures(history).node_hours_out == 15


def test_others_outages_count_and_a_handover_is_one_incident(history):
    def out(name, hour, reason, *states):
        return Node(name, frozenset(states), reason, "root", at(hour))

    history.add(*spell("n1", 10, 21, closing=Kind.TAKEN))
    nodes = [
        out("n1", 20, "ticket 7", "drain"),
        out("n2", 20, "Not responding", "down"),
        out("n3", 20, "firmware", "drain", "maint"),
    ]
    for _ in range(2):
        bring_up_to_date({node.name: node for node in nodes}, at(21), history)
    bring_up_to_date({"n2": nodes[1]}, at(30), history)
    found = figures(history)
    assert (found.to_json()["causes"], found.mttr_hours) == ({"xid": 1, "slurm": 1}, 20)
    assert found.node_hours_out == 20 + 80 + 10
    bring_up_to_date({"n1": nodes[0], "n2": nodes[1]}, at(31), history)  # with its old reason's time
    assert history.events(nodes=["n1"], kinds=[Kind.OUT])[-1].time == at(30)


def test_a_new_record_takes_in_a_recent_outage_but_does_not_go_back_to_an_old_one(history):
    ages = {"n1": 0.5, "n2": 900}
    out = {name: Node(name, frozenset({"drain"}), "x", "root", at(-age)) for name, age in ages.items()}
    bring_up_to_date(out, at(0), history)
    assert Record.read(history, NODES, 0).begins == at(-0.5) and figures(history, -0.5).incidents == 1


def test_the_released_history_gives_figures(tmp_path):
    path = shutil.copy(RELEASED / "aa7fd44/history.sqlite", tmp_path)
    history = HistoryReader(path)
    events = history.events()
    nodes = [Node(name, frozenset()) for name in {event.node for event in events}]
    found = Record.read(history, nodes, 0).ledger(nodes).figures(events[0].time, events[-1].time + 1)
    drained = [event.node for event in events if event.kind is Kind.DRAINED]
    assert found.incidents == len(drained) - 2 == 14, "n5 is held while healthy, and n7 is in a burn-in"


@pytest.mark.parametrize("release", ["aa7fd44", "c830441"])  # later ones wrote it themselves
def test_a_writer_adds_the_index_of_spells_to_a_released_history(tmp_path, release):
    path = str(tmp_path / "history.sqlite")
    with sqlite3.connect(path) as copy:
        released = shutil.copytree(RELEASED / release, tmp_path / release) / "history.sqlite"
        sqlite3.connect(released).backup(copy)

    def read(history):
        nodes = [Node(name, frozenset()) for name in sorted({event.node for event in history.events()})]
        found = Record.read(history, nodes, 0).ledger(nodes).figures(0, 4e9)
        plan = history.query(f"EXPLAIN QUERY PLAN {spells._CLOSED}", "", "", 0)
        return history.events(), found, "COVERING INDEX events_of_spells" in str(plan)

    events, found, is_indexed = read(HistoryReader(path))
    assert found.incidents and not is_indexed
    assert read(History(path)) == (events, found, True)


def test_periods_follow_the_calendar():
    since, until = datetime(2030, 1, 31, 12).timestamp(), datetime(2030, 3, 2).timestamp()
    months = list(periods("month", since, until))
    assert [name for name, _, _ in months] == ["2030-01", "2030-02", "2030-03"]
    assert (months[0][1], months[-1][2]) == (since, until)
    assert next(periods("week", since, until))[0] == "2030-01-28"


def test_a_name_stays_text_in_csv(history):
    history.add(*spell("n1", 1, 2, '=cmd|"x",1'))
    result = StatsResult(figures(history), ["rack"], [Row({"rack": "@a\nb"}, figures(history))], [])
    [row] = csv.DictReader(result.to_csv().splitlines())
    assert (row["rack"], row["causes"], row["incidents"]) == ("'@a\\nb", '\'=cmd|"x",1 1', "1")


@pytest.mark.samples
def test_the_public_trace_gives_its_known_figures(samples, tmp_path):
    trace = list(fault_trace.events_of(samples.parent / "field-data/infinitehbd/fault_trace.json"))
    found = fault_trace.figures_of(trace, tmp_path)
    assert (round(found.availability, 4), found.incidents) == (0.9768, 584)
    assert (round(found.node_hours_out / 24, 1), round(found.repairs.median, 1)) == (3231.3, 20.4)
    assert round(found.repairs.mean / 24, 1) == 5.5
    assert (round(found.repairs.p90 / 24), round(found.repairs.longest / 24)) == (13, 131)


@pytest.mark.slurm
def test_a_sweeper_records_every_outage(make_cluster):
    config = '[sweeper]\nchecks = ["fast"]\n[nodes.rack1]\nhosts = "n[1-2]"\n'
    cluster = make_cluster(nodes=4, config=config)
    assert "no history" in cluster.gpucheck("stats").stderr
    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 2})
    cluster.health_check("n1")
    cluster.drain("n2", HOSTILE)
    cluster.gpucheck("hold", "n3")
    cluster.gpucheck("sweep", "--once")
    cluster.run("scontrol", "update", "nodename=n2", "state=resume")
    cluster.gpucheck("sweep", "--once")
    text, found = printed(cluster, "stats", "--by", "rack", "--since", "1h")
    print(text)
    assert (found["nodes"], found["causes"], found["still_out"]) == (4, {"ecc": 1, "person": 1}, 1)
    assert found["gpu_hours_by_cause"]["hold"] > 0 and found["mttr_hours"] > 0
    assert {row["rack"]: row["incidents"] for row in found["rows"]} == {"rack1": 2, "(none)": 0}
    done = cluster.gpucheck("stats", "n4", "--by=partition,month", "--csv")
    rows = list(csv.DictReader(done.stdout.splitlines()))
    assert {(row["nodes"], row["availability"]) for row in rows} == {("1", "1.0")}
    suspects = json.loads(cluster.gpucheck("history", "--suspects", "--json").stdout)["suspects"]
    assert [suspect["node"] for suspect in suspects] == ["n1"]
    assert cluster.gpucheck("stats", "--by", "day,week").returncode == 3
