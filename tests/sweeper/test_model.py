"""10,000 seeded histories through the real sweeper, on a modelled Slurm that asserts the rules."""

import logging
from collections import Counter

import pytest

from slurm_gpucheck.drain import door, fence_name
from slurm_gpucheck.sweeper import settlement, sweeper, test_run
from slurm_gpucheck.system import hostlist
from tests.support.modelled_world import World

SHARES, HISTORIES_EACH = 4, 2500  # a share of 1,000 misses two of the guards of `make mutations`
MUST_BE_REACHED = [
    "a storm",
    "returned past the cap",
    "a hook's rewrite",
    "Slurm's rewrite",
    "Slurm's rewrite of a person's reason",
    "a slow boot",
    "a suspend",
    "a fault during a test",
    "killed in a fence",
    "a lost history",
    "a lost history in a fence",
    "did reset",
    "did reboot",
    "held",
]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Logs and host lists would take most of the time."""
    monkeypatch.setattr(logging.getLogger("gpucheck"), "disabled", True)
    monkeypatch.setattr(test_run, "fold", ",".join)
    for module in (door, fence_name, hostlist, settlement, sweeper):
        monkeypatch.setattr(module, "expand", lambda names: names.split(","))


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "share", [0, *(pytest.param(share, marks=pytest.mark.slow) for share in range(1, SHARES))]
)
def test_the_rules_hold_in_every_history(share):
    histories_with = Counter()
    for seed in range(share * HISTORIES_EACH, (share + 1) * HISTORIES_EACH):
        try:
            histories_with.update(World(seed).live().keys())
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    print(dict(histories_with))
    assert [kind for kind in MUST_BE_REACHED if histories_with[kind] < 10] == []
