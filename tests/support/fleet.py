"""A large, made-up fleet: drains in a real slurmctld that has no slurmd for them, and a history."""

import itertools
import random
import time

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.results import Action, Finding, Measurement, Report, Status

FAULTS = [
    Finding("port-state", Status.FAIL, "mlx5_3 is DOWN, expected ACTIVE", Action.RECHECK),
    Finding("xid", Status.FAIL, "GPU5 Xid 79: fallen off the bus (0000:ab:00.0)", Action.REBOOT),
    Finding("ecc", Status.FAIL, "GPU1 has 2 uncorrectable ECC errors (0000:2a:00.0)", Action.RESET),
    Finding("row-remap", Status.FAIL, "GPU3 row remap failed (0000:5d:00.0)", Action.RMA),
]
FIGURES = [
    Measurement("memory_bandwidth", 3000, "GB/s", "0000:18:00.0", "memory"),
    Measurement("bf16", 650, "TFLOP/s", "0000:18:00.0", "compute"),
    Measurement("host_to_device", 55, "GB/s", "0000:18:00.0", "bandwidth"),
    Measurement("busbw", 370, "GB/s", None, "nccl"),
]


def drain_some(cluster, nodes, drained):
    """For a cluster with MC_FAKE_NODES=`nodes`. Returns the nodes that it drained."""
    names = [f"f{number}" for number in range(1, nodes + 1)]
    out = random.Random(1).sample(names, drained)
    drains = []
    for job, (name, fault) in enumerate(zip(out, itertools.cycle(FAULTS)), 1000):
        reason = Reason(fault.action.value, f"{fault.message} in job {job}", fault.check)
        drains.append(f"scontrol update nodename={name} state=drain reason='{reason}'")
    cluster.run("sh", "-e", input="\n".join(drains))
    return out


def fill(cluster, nodes, drained, events):
    """As `drain_some`, with a month's history, in which the second node computes at half speed."""
    chance, now = random.Random(1), time.time()
    names = [f"f{number}" for number in range(1, nodes + 1)]
    out = drain_some(cluster, nodes, drained)

    def spell(began):
        name, fault = chance.choice(names), chance.choices(FAULTS, [8, 4, 2, 1])[0]
        yield Event.of(fault, began, name, "hook")
        for step, kind in enumerate((Kind.DRAINED, Kind.TESTING, Kind.PASSED, Kind.RESUMED), 1):
            seconds = 3 if kind is Kind.RESUMED else None
            yield Event(began + step, name, kind, fault.message, fault.check, seconds=seconds)

    history = History(str(cluster.state_dir / "history.sqlite"))
    with history.transaction():
        rows = (event for _ in range(events // 5) for event in spell(now - chance.uniform(99, 29 * 86400)))
        while some := list(itertools.islice(rows, 10_000)):
            history.add(*some)
        for name in names:
            figures = [m._replace(value=m.value * chance.gauss(1, 0.01)) for m in FIGURES]
            figures[1] = figures[1]._replace(value=figures[1].value / (2 if name == "f2" else 1))
            history.add_report(Report(name, (), tuple(figures)), now - 60, "scan")
    history.close()
    return out
