"""A child leaves no zombie, however it ends."""

import os
import time

import pytest

from slurm_gpucheck.system.child import Child
from tests.support.cluster import wait_until


@pytest.mark.parametrize(("seconds", "is_released"), [(0, False), (600, False), (0.2, True)])
def test_a_child_is_reaped(seconds, is_released):
    def work(send):
        send(os.getpid())
        time.sleep(seconds)

    child = Child(work)
    (pid,) = child.receive(time.monotonic() + 60)
    if is_released:
        child.release()
    else:
        list(child.messages(time.monotonic() + 0.1))
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"), "the child to be reaped", 10)
