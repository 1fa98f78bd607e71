"""A pass reads nodes and reservations at the same time, and must still see the fence of each test."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from slurm_gpucheck.slurm.model import Reservation
from slurm_gpucheck.sweeper.sweeper import Sweeper

FENCE = Reservation("gpucheck-test.1", "n1", True)


@pytest.mark.parametrize(("first_reading", "more_readings"), [([], 1), ([FENCE], 0)])
def test_reservations_are_read_again_only_if_a_fence_is_missing(first_reading, more_readings):
    later_readings = [[FENCE]] * more_readings
    slurm = SimpleNamespace(
        nodes_and_reservations=lambda: ([], first_reading), reservations=later_readings.pop
    )
    archive = SimpleNamespace(read=lambda question, default: default)
    context = SimpleNamespace(slurm=slurm, archive=archive, now=lambda: 0)
    sweeper = Sweeper(context, SimpleNamespace(submit=lambda *_: Future()))
    sweeper.workers.start("test", None, ["n1"], FENCE.name)
    assert sweeper._read_slurm() == ([], [FENCE])
