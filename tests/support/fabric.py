"""A made-up fabric for the planner: each node and uplink has a speed, and a pair runs at its slowest part."""

import random

from slurm_gpucheck.deep.cluster import planner


def play(
    candidates, speeds=None, uplinks=None, paths=None, dead=(), broken=(), crowded=None, noise=0.0, seed=0
):
    """Runs the planner to its end. Returns its assessment, and the rounds.

    `crowded` has the speeds of nodes while another pair is at work.
    """
    generator, rounds = random.Random(seed), []

    def result(trial):
        if out := {node: "no answer" for node in trial.pair if node in dead}:
            return trial._replace(out=out)
        if set(trial.pair) & set(broken):
            return trial._replace(failure="it hung")
        parts = [(speeds or {}).get(node, 100) for node in trial.pair]
        parts += [(crowded or {}).get(node, 100) for node in trial.pair if len(planned) > 1]
        parts.append((paths or {}).get(frozenset(trial.pair), 100))
        if len(crossed := {candidates.switches.get(node) for node in trial.pair}) > 1:
            parts += [(uplinks or {}).get(switch, 100) for switch in crossed]
        return trial._replace(figures={"": min(parts) * generator.gauss(1, noise)})

    while planned := planner.next_round(candidates, rounds):
        nodes = [node for trial in planned for node in trial.pair]
        assert len(nodes) == len(set(nodes)), "a round's pairs are disjoint"
        rounds.append([result(trial) for trial in planned])
    return planner.Assessment(candidates, [trial for trials in rounds for trial in trials]), rounds
