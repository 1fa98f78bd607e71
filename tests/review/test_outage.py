"""What an outage tells of its incident, and when `why` leaves a repair to the sweeper."""

import pytest

from slurm_gpucheck.model.incident import Incident, Stage
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.review.advice import advice_for
from slurm_gpucheck.review.outage import is_out, outage_of
from slurm_gpucheck.review.sweeper_state import SweeperState
from slurm_gpucheck.slurm.model import Node

ACTING = SweeperState(True, "ctl", 0.0)
REASON = Reason("recheck", "mlx5_0 is DOWN", "port-state")
DRAINED = Node("n1", frozenset({"idle", "drain"}), str(REASON), partitions=("gpu",))
INCIDENT = Incident("n1", REASON, 0.0, owed=frozenset({"memory", "port-state"}))


@pytest.mark.parametrize("side", ["node", "sweeper"])
def test_the_side_to_upgrade_and_the_whole_debt_are_shown(side):
    incident = INCIDENT._replace(upgrade=side, next_step=f"upgrade gpucheck on the {side}, then test")
    shown = outage_of(DRAINED, incident, ACTING).to_json(0.0)
    assert (shown["upgrade"], shown["owed"]) == (side, ["memory", "port-state"]) and side in shown[
        "next_step"
    ]


def test_what_strands_a_node_is_named_even_with_no_history():
    assert outage_of(DRAINED, None, ACTING).outlook(0.0) == "wait for a test"
    assert "partitions" in outage_of(DRAINED._replace(partitions=()), None, ACTING).outlook(0.0)
    assert "QOS" in outage_of(DRAINED, INCIDENT._replace(problem="the QOS refuses root"), ACTING).outlook(0.0)


def test_a_node_that_a_test_has_undrained_is_still_out():
    node, testing = Node("n1", frozenset({"allocated"})), INCIDENT._replace(stage=Stage.TESTING)
    assert is_out(node, testing, fenced=True) and not is_out(node, testing, fenced=False)
    outage = outage_of(node, testing, ACTING)
    assert (outage.cause, outage.next_step) == ("port-state", "under test now")


def test_no_reset_by_hand_is_advised_while_the_sweeper_does_one():
    finding = Finding("ecc", Status.FAIL, "uncorrectable", Action.RESET, "0000:2a:00.0")
    assert "--gpu-reset -i 0000:2a:00.0" in " ".join(advice_for(finding, "n1").steps)
    assert "gpu-reset" not in " ".join(advice_for(finding, "n1", sweeper_repairs=True).steps)
