"""Finding bad nodes by pairs on a simulated fabric, and the time that planning takes."""

import random
import time

from slurm_gpucheck.deep.cluster import planner
from tests.support.fabric import play

RUNS, NODES, NOISE = 200, 1024, 0.03


def candidates(count, rack):
    names = [f"n{number}" for number in range(count)]
    return planner.Candidates(
        names, {name: f"s{at // rack}" for at, name in enumerate(names)} if rack else {}
    )


def accuracy(rack):
    """From 0 to 5% of the nodes run at 10 to 60% of full speed."""
    bad_total = found = blamed = most_rounds = 0
    for seed in range(RUNS):
        chance, fabric = random.Random(seed), candidates(NODES, rack)
        bad = chance.sample(fabric.nodes, round(NODES * 0.05 * seed / (RUNS - 1)))
        state, rounds = play(fabric, {node: chance.uniform(10, 60) for node in bad}, noise=NOISE, seed=seed)
        culprits = set(state.culprits())
        bad_total, found = bad_total + len(bad), found + len(culprits.intersection(bad))
        blamed, most_rounds = blamed + len(culprits.difference(bad)), max(most_rounds, len(rounds))
    print(
        f"{f'racks of {rack}' if rack else 'no topology'}: found {found:,} of {bad_total:,} bad nodes, "
        f"blamed {blamed} of {RUNS * NODES - bad_total:,} good ones, in at most {most_rounds} rounds"
    )


def speed():
    fabric = candidates(10_000, 32)
    _, rounds = play(fabric, dict.fromkeys(random.Random(0).sample(fabric.nodes, 500), 30), noise=NOISE)
    began = time.perf_counter()
    for done in range(len(rounds) + 1):
        planner.next_round(fabric, rounds[:done])
    print(f"planning all {len(rounds)} rounds of 10,000 nodes: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    accuracy(rack=0)
    accuracy(rack=32)
    speed()
