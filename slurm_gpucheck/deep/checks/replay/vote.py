"""Telling a faulty GPU from a command that is not deterministic. Pure."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.deep.checks.replay.on_node import Outcome
from slurm_gpucheck.model.text import counted, one_line

_LEAST_WITNESSES = 2  # one good GPU cannot show that the output is the same on any two
_LEAST_ODD_RUNS = 2  # a command that is seldom random gives one odd run on some GPU, but not two on one


class Seat(NamedTuple):
    """One GPU of one node."""

    node: str
    label: str
    address: str
    uuid: str


Runs = Mapping[Seat, Sequence[Outcome]]


class Vote(NamedTuple):
    usual: Outcome = Outcome()  # what the good GPUs print
    good: Sequence[Seat] = ()
    odd: Mapping[Seat, Sequence[Outcome]] = {}  # the runs that differ from it, of each other GPU
    doubt: str = ""  # why there is no usual output

    @property
    def doubt_of_blame(self) -> str:
        """Why the odd GPUs cannot be blamed."""
        for seat, runs in self.odd.items():
            if len(runs) < _LEAST_ODD_RUNS:
                return f"only one run differed on {seat.label} of {seat.node}, so it may be the command"
        ways = Counter(way for runs in self.odd.values() for way in set(runs))
        if max(ways.values(), default=0) > 1:
            return "several GPUs differ from the rest in the same way, so it may be the command or the setup"
        return ""


def vote(runs: Runs) -> Vote:
    everything = [outcome for own in runs.values() for outcome in own]
    if all(outcome.failure for outcome in everything):
        return Vote(doubt=f"on every GPU, the command {everything[0].failure}")
    if len(runs) < _LEAST_WITNESSES:
        return Vote(doubt="there is no second GPU to compare the output with")
    steady = {seat: own[0] for seat, own in runs.items() if len(set(own)) == 1 and not own[0].failure}
    if not steady:
        return Vote(doubt=f"the command is not deterministic: {_two_results(everything)}")
    usual, votes = Counter(steady.values()).most_common(1)[0]
    if votes < _LEAST_WITNESSES or 2 * votes <= len(runs):
        text = f"no majority of {counted(len(runs), 'GPU')} agrees, so it may be the command"
        return Vote(doubt=f"{text}: {_two_results(everything)}")
    odd = {seat: [outcome for outcome in own if outcome != usual] for seat, own in runs.items()}
    good = [seat for seat in runs if not odd[seat]]
    return Vote(usual, good, {seat: outcomes for seat, outcomes in odd.items() if outcomes})


def difference(usual: Outcome, odd: Outcome) -> str:
    if odd.failure or usual.failure:
        return f"it {odd.failure or usual.failure}"
    pairs = itertools.zip_longest(usual.beginning.splitlines(), odd.beginning.splitlines(), fillvalue="")
    for number, (expected, found) in enumerate(pairs, 1):
        if expected != found:
            return f"line {number} is '{one_line(found, 60)}', not '{one_line(expected, 60)}'"
    return f"its output has the digest {odd.digest}, not {usual.digest}"


def _two_results(outcomes: Sequence[Outcome]) -> str:
    (commonest, _), (second, _) = Counter(outcomes).most_common(2)
    return difference(commonest, second)
