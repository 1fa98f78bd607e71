"""The HTML report. It has no script and loads nothing, and every value in it is escaped."""

import base64
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from slurm_gpucheck.history.model import Kind, Measured
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.results import Measurement
from slurm_gpucheck.model.text import clock, number, one_line, span
from slurm_gpucheck.review import peers
from slurm_gpucheck.review.fleet import Fleet
from slurm_gpucheck.review.suspects import Suspect
from slurm_gpucheck.scan import plots
from slurm_gpucheck.system.hostlist import fold

_CAUSES = 7  # with a colour of their own
_MOST_BARS = 60
_STATES = {
    "ours": "drained by gpucheck",
    "theirs": "out by others",
    "withheld": "would be drained",
    "busy": "running jobs",
    "idle": "idle",
}


def render(
    view: Fleet,
    history: HistoryReader,
    scans: Sequence[Mapping[str, Any]],
    suspects: Sequence[Suspect],
    since: float,
    now: float,
) -> str:
    """`scans` come newest first."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: "" if value is None else one_line(value) if type(value) is str else value,
    )
    environment.filters |= {"clock": clock, "span": span, "number": number, "fold": fold}
    pictures: dict[str, bytes] = {}
    for scan in scans:
        pictures |= plots.drawn(scan, skip=pictures.keys())
    measured = history.measurements(since=since, latest=True)
    known = {(m.node, m.measurement.check) for m in measured}
    for report in (report for scan in scans[:1] for report in scan["nodes"]):  # a scan from another host
        rows = (Measurement(**row) for row in report["measurements"])
        measured += [Measured(now, report["node"], m) for m in rows if (report["node"], m.check) not in known]
    causes = defaultdict(list)
    for out in view.out:
        causes[out.owner, out.cause or out.text].append(out)
    return environment.get_template("report.html").render(
        view=view,
        now=now,
        since=since,
        states=_STATES,
        partitions=_map(view),
        causes=sorted(causes.values(), key=lambda group: (not group[0].reason, -len(group))),
        drains=_drains(history, since, now),
        suspects=suspects[:10],
        peers=peers.compare(measured, dict(history.query("SELECT node, max(model) FROM gpus GROUP BY 1"))),
        totals=[m for m in measured if not m.node],
        shared=[finding for scan in scans[:1] for finding in scan["findings"] if finding["status"] != "pass"],
        pictures={name: base64.b64encode(picture) for name, picture in pictures.items()},
    )


def _map(view: Fleet) -> dict[str, list[tuple[str, str, str]]]:
    """By partition: each node's name, state and reason."""
    special = {name: ("withheld", str(withheld)) for name, withheld in view.withheld.items()}
    special |= {out.node.name: ("ours" if out.reason else "theirs", out.node.reason) for out in view.out}
    partitions = defaultdict(list)
    for node in view.nodes:
        state = special.get(node.name, ("idle" if "idle" in node.states else "busy", ""))
        partitions[next(iter(node.partitions), "in no partition that is up")].append((node.name, *state))
    return partitions


def _drains(history: HistoryReader, since: float, now: float) -> dict[str, Any]:
    events = history.events(kinds=[Kind.DRAINED], since=since)
    counts = Counter(event.check or "other" for event in events)
    named = dict(counts.most_common(_CAUSES))
    named["other"] = named.get("other", 0) + len(events) - sum(named.values())
    days = int((now - since) // 86400 // _MOST_BARS) + 1
    midnight = time.mktime((*time.localtime(since)[:3], 0, 0, 0, 0, 0, -1))
    bars = [Counter[str]() for _ in range(int((now - midnight) // (86400 * days)) + 1)]
    for event in (event for event in events if event.time <= now):
        bars[int((event.time - midnight) // (86400 * days))][
            event.check if event.check in named else "other"
        ] += 1
    return {
        "causes": {cause: count for cause, count in named.items() if count},
        "bars": [(clock(midnight + 86400 * days * at + 43200)[:10], bar) for at, bar in enumerate(bars)],
        "most": max(bar.total() for bar in bars),
        "days": days,
    }
