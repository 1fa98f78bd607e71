"""The sweeper's pure decisions, one rule at a time."""

import math
from itertools import product

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.by_node import NodeConfigs
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.drain.overrides import Override, Overrides
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.incident import MOVES, Incident, Stage
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.remote.task import Answer
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.sweeper import debt, planning, policy, remedies, tracking
from slurm_gpucheck.sweeper.situation import Catalogue, Situation
from tests.support.modelled_slurm import ModelledSteps
from tests.support.modelled_world import World

NOW = 2e9


def situation(**settings):
    config = Config({"sweeper": settings})
    return Situation(NOW, config.section(SweeperSettings), Catalogue.of(config), NodeConfigs(config).enforces)


def incident(written, node="n1", **fields):
    reason = Reason.parse(f"gpucheck: {written}")
    return Incident(node, reason, NOW, owed=reason.owed, **fields)


def report(*findings):
    own = tuple(Finding(check, Status(status), "as planted") for check, status in findings)
    return Report("n1", own, deep=True, judged=("row-remap", "port-state"))


def test_a_missing_tool_keeps_out_only_a_node_that_needs_it():
    at = situation()
    assert debt.required(incident("recheck x [port-state]"), at) == set()
    assert debt.required(incident("reset x [ecc]"), at) == {"memory", "compute", "bandwidth"}
    assert debt.required(incident("recheck x; owes rdma [port-state]"), at) == {"rdma"}
    assert debt.required(incident("released by root [ecc]"), at) == set()
    assert debt.required(incident("recheck x [port-state]"), situation(checks=["rdma"])) == {"rdma"}


@pytest.mark.parametrize("check", ["memory", "row-remap"])
def test_a_skip_pays_no_debt(check):
    def status(own):
        findings = report(("fast", "pass"), (check, own))
        return debt.with_unpaid(incident(f"reset x [{check}]"), findings, situation()).status

    assert (status("skip"), status("pass")) == (Status.UNKNOWN, Status.PASS)


def test_a_warning_does_not_hide_a_gap_in_the_proof():
    tested = incident("recheck x [port-state]", stage=Stage.TESTING)
    assert policy.conclude(
        tested, report(("fast", "warn"), ("net", "unknown")), True, 0, situation()
    ).incident
    assert not policy.conclude(
        tested, report(("fast", "warn"), ("net", "pass")), True, 0, situation()
    ).incident


def test_a_silent_node_stays_out(monkeypatch):
    world = World(0)
    world.calm = True
    world.slurm.drain(["n1"], "gpucheck: released by root")
    with monkeypatch.context() as patch:
        silence = Answer(problem="no answer", lost=True)
        patch.setattr(ModelledSteps, "each", lambda self, nodes, *_: dict.fromkeys(nodes, silence))
        world.round(2)
    assert world.slurm.hosts["n1"].ours
    world.round(4000)
    assert not world.slurm.hosts["n1"].ours


def test_what_stops_a_remedy():
    at, confirmed = situation(reset=True, reboot=True), incident("reset x [ecc]", fault_confirmed=True)

    def overridden(check):
        marker = Reservation(Override(check, math.inf).name, "", False)
        return at._replace(overrides=Overrides.at(NOW, [marker]))

    assert policy.next_remedy(confirmed, at).name == "reset"
    assert policy.next_remedy(confirmed._replace(remedies_tried=1), at).name == "reboot"
    assert policy.next_remedy(confirmed._replace(remedies_tried=2), at) is None
    assert policy.next_remedy(confirmed._replace(fault_confirmed=False), at) is None
    stopped = (situation(), at._replace(storms={"port-state"}), overridden("ecc"), overridden(""))
    assert [policy.next_remedy(confirmed, each) for each in stopped] == [None] * 4


def test_a_storm_excuses_only_a_node_that_owes_nothing_else():
    stormy = [incident("recheck x [port-state]", f"n{number}", in_storm=True) for number in range(1, 5)]
    stormy.append(incident("recheck x; owes memory [port-state]", "n5", in_storm=True))
    assert planning.excess(stormy, situation()._replace(storms={"port-state"}), 3) == {"n4": "port-state"}


def test_a_clock_that_is_set_back_delays_no_retest():
    waiting = incident("recheck x [port-state]", due=NOW + 86400)
    node = Node("n1", frozenset({"idle", "drain"}), str(waiting.reason))
    assert tracking.track(waiting, node, situation()).incident.due <= NOW
    assert tracking.track(waiting._replace(due=NOW + 600), node, situation()).incident.due == NOW + 600


def test_an_incident_makes_only_the_moves_of_the_table():
    for before, after in product(Stage, Stage):
        start = incident("recheck x", stage=before)
        if after is before or after in MOVES[before]:
            assert start.moved_to(after).stage is after
        else:
            with pytest.raises(ValueError, match="cannot move"):
                start.moved_to(after)
    assert Stage.TESTING not in MOVES[Stage.HELD] | MOVES[Stage.TAKEN]


def test_a_name_that_nothing_implements_is_an_error():
    with pytest.raises(GpucheckError, match="memory"):
        situation(checks=["memroy"])
    with pytest.raises(GpucheckError, match="reboot"):
        remedies.switched_on(situation(remedies=["rebot"]).settings)
    assert remedies.allowed_for(Action.RMA, situation(reset=True, reboot=True).settings) == []


def test_a_planned_reboot_comes_before_any_return_and_is_no_offence():
    planned, at = incident("maintenance rolling reboot [maintenance]"), situation(repeat_limit=1)
    testing, passed = planned.moved_to(Stage.TESTING), report(("fast", "pass"))
    assert policy.next_remedy(planned, at).reboots
    assert policy.conclude(testing, passed, True, 9, at).incident.stage is Stage.WAITING
    returned = policy.conclude(testing._replace(has_rebooted=True), passed, True, 9, at)
    assert returned.incident is None and returned.events[0].action is None


def test_a_burn_in_that_wants_sign_off_is_held_at_its_last_pass():
    def after_a_pass(text):
        testing = incident(f"burn-in {text} [burn-in]", stage=Stage.TESTING)
        return policy.conclude(testing, report(("fast", "pass")), True, 0, situation())

    assert after_a_pass("0 of 2 passes of 5 s, then sign-off").incident.stage is Stage.WAITING
    held = after_a_pass("1 of 2 passes of 5 s, then sign-off")
    assert held.incident.stage is Stage.HELD and Reason.parse(str(held.incident.reason)).needs_a_person
    assert [event.kind for event in after_a_pass("1 of 2 passes of 5 s").events] == ["burnt-in", "resumed"]
