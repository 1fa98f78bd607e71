"""Replays InfiniteHBD's public fault trace: its figures, and how often the default guards would have fired.

python -m benchmarks.fault_trace fault_trace.json
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.breaker import BreakerSettings
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.review.stats.record import Record
from slurm_gpucheck.slurm.model import Node

DAY = 86400
START = 1_711_756_800  # 30 March 2024
NODES, DAYS = 400, 348  # from the paper, as the file has neither
NAMES = [f"f{number}" for number in range(1, NODES + 1)]


def events_of(path):
    """The trace as our events. A fault's type stands for its check."""
    names, began = {}, {}
    for row in json.loads(Path(path).read_text()):
        node = names.setdefault(row["node_id"], NAMES[len(names)])
        moment = START + row["event_time"] * DAY
        check = "/".join(row["fault_type"][key] for key in ("Level", "Class", "Desc"))
        if row["event_type"] == "fault_start":
            began[node, check] = moment
            yield Event(moment, node, Kind.DRAINED, check=check, action="recheck")
        else:
            yield Event(moment, node, Kind.RESUMED, check=check, seconds=moment - began.pop((node, check)))


def figures_of(events, folder):
    """By the end of the trace, which falls on day 349, every fault is repaired."""
    history = History(f"{folder}/history.sqlite")
    history.add(*events)
    nodes = [Node(name, frozenset({"idle"}), gres="gpu:8") for name in NAMES]
    return Record.read(history, nodes, 0).ledger(nodes).figures(START + DAY, START + (1 + DAYS) * DAY)


def most_in_a_window(events, seconds):
    """The most nodes that one type of fault drained in a window, and the most of any types together."""
    drains = [event for event in events if event.kind is Kind.DRAINED]
    windows = [[each for each in drains if 0 <= last.time - each.time <= seconds] for last in drains]
    alike = (
        {each.node for each in window if each.check == last.check}
        for last, window in zip(drains, windows, strict=True)
    )
    return max(map(len, alike)), max(len({each.node for each in window}) for window in windows)


def repeat_holds(events, limit, days):
    """The nodes that would have been held, once for each time. A release starts the count afresh."""
    returns, held = defaultdict(list), []
    for event in events:
        if event.kind is Kind.RESUMED:
            recent = [moment for moment in returns[event.node] if moment >= event.time - days * DAY]
            returns[event.node] = [*recent, event.time]
            if len(recent) + 1 >= limit:
                held.append(event.node)
                returns[event.node] = []
    return held


if __name__ == "__main__":
    trace = list(events_of(sys.argv[1]))
    with tempfile.TemporaryDirectory() as scratch:
        figures = figures_of(trace, scratch)
    print(f"availability {figures.availability:.2%}, {figures.incidents} incidents, {figures.repairs}")
    breaker, sweeper = Config().section(BreakerSettings), Config().section(SweeperSettings)
    alike, of_any_type = most_in_a_window(trace, breaker.window_seconds)
    print(f"breaker: cap {breaker.cap(NODES)}; at most {alike} of one type in a window, {of_any_type} in all")
    held = repeat_holds(trace, sweeper.repeat_limit, sweeper.repeat_days)
    print(f"repeat offenders: {len(held)} holds, of {len(set(held))} nodes")
