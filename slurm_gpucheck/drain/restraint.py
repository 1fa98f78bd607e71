"""What keeps a hook from draining: a pause, a silence or a storm."""

import time
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.breaker import BreakerSettings
from slurm_gpucheck.drain.breaker import shareable_checks, storms
from slurm_gpucheck.drain.overrides import Overrides
from slurm_gpucheck.model.results import Finding
from slurm_gpucheck.slurm.commands import CommandSlurm


class Restraint(NamedTuple):
    allowed: tuple[Finding, ...]  # the failures that still drain
    why: str = ""  # if none does


def restrain(config: Config, slurm: CommandSlurm, failures: tuple[Finding, ...]) -> Restraint:
    shareable, breaker = shareable_checks(config), config.section(BreakerSettings)
    may_be_a_storm = breaker.enabled and any(failure.check in shareable for failure in failures)
    # Nodes first: one that a test has undrained by then is still in that test's reservation.
    nodes = slurm.nodes() if may_be_a_storm else []
    reservations, now = slurm.reservations(), time.time()
    overrides = Overrides.at(now, reservations)
    if overrides.paused:
        return Restraint((), "paused")
    heard = [failure for failure in failures if failure.check not in overrides.silenced]
    if not heard:
        return Restraint((), "silenced")
    stormy = storms(breaker, shareable, nodes, reservations, now)
    return Restraint(tuple(failure for failure in heard if failure.check not in stormy), "breaker")
