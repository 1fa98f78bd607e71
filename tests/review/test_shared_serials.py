"""Two GPUs of a GB200 module share its serial. The history, offences, holds and bundles tell them apart."""

import time
from types import SimpleNamespace

import pytest

from slurm_gpucheck import api
from slurm_gpucheck.config import Config
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.results import Action, Finding, GpuIdentity, Report, Status
from slurm_gpucheck.review import bundle
from slurm_gpucheck.review.readings import Reading
from slurm_gpucheck.sweeper import events, offences
from slurm_gpucheck.sweeper.gpu_hold_tasks import IdentifyGpu
from tests.support.trays import Tray

FIRST, SECOND = GpuIdentity("0008:06:00.0", "S1", "GPU-a"), GpuIdentity("0009:06:00.0", "S1", "GPU-b")
AT = SimpleNamespace(now=100.0, settings=SimpleNamespace(repeat_days=1))


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCHECK_STATE_DIR", str(tmp_path))
    return History()


def fault_and_return(history, node, card):
    finding = Finding("ecc", Status.FAIL, card.uuid, Action.RESET, card.address, serial=card.serial)
    history.add_report(Report(node, (finding,), gpus=(FIRST, SECOND)), 1, "sweeper")
    incident = Incident(node, Reason("reset", "", "ecc"), 0).blaming(
        offences.card_behind(finding, (FIRST, SECOND))
    )
    history.add(events.closing(Kind.RESUMED, 2, incident, card.uuid)._replace(action="reset"))


def test_a_module_takes_each_gpus_own_count_to_another_node(history):
    for card in (FIRST, SECOND, SECOND):
        fault_and_return(history, "n1", card)
    moved = (FIRST._replace(address="0018:06:00.0"), SECOND._replace(address="0019:06:00.0"))
    assert offences.count(Report("n2", gpus=moved), AT, history) == 2


def test_the_history_of_a_uuid_is_one_gpus(history):
    for card in (FIRST, SECOND):
        fault_and_return(history, "n1", card)
    assert {event.message for event in api.history(serial="S1").events} == {"GPU-a", "GPU-b"}
    assert [event.message for event in api.history(serial="GPU-b").events] == ["GPU-b"] * 3


def test_a_swap_shows_in_the_uuid_alone(history):
    for cards in ((FIRST, SECOND), (FIRST._replace(uuid=""), SECOND), (FIRST, SECOND._replace(uuid="GPU-c"))):
        history.see_gpus("n1", cards, 1)
    assert [event.message for event in history.events()] == ["card GPU-c has replaced GPU-b (0009:06:00.0)"]


def test_a_hold_refuses_a_serial_that_names_two_gpus(tmp_path, nvml_library):
    tray = Tray(tmp_path, nvml_library, "gb300")

    def identify(name):
        return tray.in_a_fork(lambda: IdentifyGpu(name, 4, 0).run(Config()).address)

    with pytest.raises(AssertionError, match=r"0008:06:00\.0 and 0009:06:00\.0 share that serial"):
        identify("1650000000001")
    assert identify(tray.node.nvml["3.uuid"]) == identify("0019:06:00") == "0019:06:00.0"


def test_a_bundle_has_the_trays_place(tmp_path, nvml_library):
    node = Tray(tmp_path, nvml_library, "gb300").inventory()
    failure = Finding("ecc", Status.FAIL, "GPU1 failed", Action.RMA, "0009:06:00.0")
    reading = Reading(time.time(), "now", node)
    dossier = bundle.Dossier("n1", (), [reading], [Event.of(failure, 1, "n1", "hook")], [])
    summary = bundle.contents(dossier, ["ecc"])["summary.txt"]
    assert "In rack chassis 1820000000001, slot 25, tray 15" in summary
    assert f"Module 2, UUID {node.gpus[1].uuid}" in summary
