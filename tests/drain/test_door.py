"""The door's rules, on a modelled Slurm."""

import math

import pytest

from slurm_gpucheck.drain.door import Door, Outcome
from slurm_gpucheck.drain.overrides import Override
from slurm_gpucheck.model.reason import HELD, Reason
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.sweeper.lease import LeaseLost
from tests.support.modelled_world import World


@pytest.fixture
def world():
    world = World(0)
    world.calm = world.slurm.by_others = True
    return world


def failing(node, check, action):
    return Report(node, (Finding(check, Status.FAIL, "planted", action),))


def test_our_reason_gives_way_only_to_a_costlier_action(world):
    host = world.slurm.hosts["n1"]
    world.door.drain(failing("n1", "ecc", Action.RESET))
    assert world.door.drain(failing("n1", "port-state", Action.RECHECK)).outcome is Outcome.ALREADY_OUT
    assert host.reason == "gpucheck: reset planted [ecc]"
    world.door.drain(failing("n1", "memory", Action.RESET))
    assert host.reason == "gpucheck: reset planted; owes memory [ecc]"
    world.door.drain(failing("n1", "row-remap", Action.RMA))
    assert host.reason == "gpucheck: rma planted; owes ecc,memory [row-remap]"


@pytest.mark.parametrize(
    ("check", "action", "third"),
    [
        ("port-state", Action.REBOOT, Outcome.HELD_BACK),
        ("nccl", Action.INSPECT, Outcome.HELD_BACK),
        ("xid", Action.REBOOT, Outcome.DRAINED),
        ("memory", Action.RMA, Outcome.DRAINED),
    ],
)
def test_the_breaker_caps_a_shared_fault_and_no_gpus_own(world, check, action, third):
    outcomes = [world.door.drain(failing(node, check, action)).outcome for node in world.slurm.hosts]
    assert outcomes == [Outcome.DRAINED, Outcome.DRAINED, third]
    assert ("(breaker)" in world.slurm.hosts["n3"].comment) == (third is Outcome.HELD_BACK)


def test_a_pause_stops_drains_and_resumes(world):
    world.door.drain(failing("n1", "ecc", Action.RESET))
    world.slurm.fences["fence"] = ["n1"]
    world.slurm.overrides = [Override("", math.inf)]
    assert world.door.drain(failing("n2", "ecc", Action.RESET)).why == "paused"
    assert world.door.resume(["n1"], lambda node: True) == []
    world.slurm.overrides = []
    assert world.door.resume(["n1"], lambda node: True) == ["n1"]


def test_a_hold_takes_only_the_drain_that_was_forced(world):
    host = world.slurm.hosts["n1"]
    host.flags, host.reason = {"drain"}, "cables"
    seen = [world.slurm.node("n1")]

    def hold(force):
        return world.door.overrule(seen, lambda node: Reason(HELD, "by root"), force)

    assert hold(force=False) == []
    host.reason = "a later ticket"
    assert hold(force=True) == []
    host.reason = "cables"
    assert hold(force=True) == ["n1"]


def test_a_replaced_sweeper_writes_nothing(world):
    def refuse():
        raise LeaseLost

    with pytest.raises(LeaseLost):
        Door(world.config, world.slurm, before_writing=refuse).drain(failing("n1", "ecc", Action.RESET))
    assert not world.slurm.hosts["n1"].flags


def test_a_sites_keys_in_the_extra_field_are_kept(world):
    host = world.slurm.hosts["n1"]
    host.extra = '{"rack": 7}'
    world.door.drain(failing("n1", "ecc", Action.RESET))
    assert host.extra == '{"rack": 7, "gpucheck_reason": "gpucheck: reset planted [ecc]"}'
    world.door.forget(["n1"], lambda node: True)
    assert host.extra == '{"rack": 7}'
