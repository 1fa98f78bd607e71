"""Samples of a running job that were saved as files, for `gpucheck job --files`.

signals.json   a list of readings of the GPU and of each rank's process
stack.N.json   `py-spy dump --json` of rank N
ras.txt        reports of NCCL RAS, also as ras.json
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, RankGroup, State
from slurm_gpucheck.jobs.live import frames, pyspy, ras
from slurm_gpucheck.jobs.live.judge import judge
from slurm_gpucheck.jobs.live.samples import Doing, NodeSample, RankSample, Stack
from slurm_gpucheck.model.gpu_activity import GpuActivity

T = TypeVar("T")
_SIGNALS = "signals.json"
_STACK = re.compile(r"stack\.(\d{1,7})\.json")
_RAS = ("ras.json", "ras.txt")
_TICKS_A_SECOND = 100
_STATES = {
    "R": Doing.RUNNING,
    "T": Doing.STOPPED,
    "t": Doing.STOPPED,
    "D": Doing.UNINTERRUPTIBLE,
    "Z": Doing.GONE,
    "X": Doing.GONE,
}
_UNREADABLE = (ValueError, KeyError, TypeError, IndexError, AttributeError, ArithmeticError, RecursionError)


def is_sample(name: str) -> bool:
    return name.lower() in (_SIGNALS, *_RAS) or bool(_STACK.fullmatch(name.lower()))


def diagnose_samples(files: Mapping[str, bytes]) -> Diagnosis:
    """`files` are by base name. One that cannot be read is listed in `unread`."""
    contents = {name.lower(): content for name, content in files.items()}
    unread: list[str] = []

    def parsed(name: str, parse: Callable[[str], T], kind: str) -> T | None:
        try:
            return parse(contents[name].decode("utf-8-sig", errors="replace").replace("\r\n", "\n"))
        except _UNREADABLE:
            unread.append(f"{name}: not {kind}")
            return None

    dumps = {}
    for name in contents:
        if (found := _STACK.fullmatch(name)) and (dump := parsed(name, pyspy.parse_dump, "a dump of py-spy")):
            dumps[int(found[1])] = dump
    reports = [parsed(name, ras.parse, "a report of NCCL RAS") for name in _RAS if name in contents]
    report = _agreed([report for report in reports if report])
    node = parsed(_SIGNALS, _node_sample, "a list of two or more readings") if _SIGNALS in contents else None
    if node is None:
        diagnosis = _without_signals(dumps, report)
    else:
        ranks = tuple(_with_stack(rank, dumps.get(rank.rank)) for rank in node.ranks)
        diagnosis = judge([replace(node, ranks=ranks)], ras=report)
        # The files do not say which GPU it was.
        diagnosis = replace(
            diagnosis,
            culprits=tuple(replace(culprit, device=None) for culprit in diagnosis.culprits),
            ranks=tuple(replace(figures, device=None) for figures in diagnosis.ranks),
        )
    return replace(diagnosis, unread=tuple(unread))


def _agreed(reports: list[ras.RasReport]) -> ras.RasReport | None:
    if len(reports) == 2:
        return reports[0].confirmed_by(reports[1])
    return reports[0] if reports else None


def _node_sample(text: str) -> NodeSample:
    """The ranks share one GPU."""
    readings = json.loads(text)
    seconds = float(readings[-1]["time"]) - float(readings[0]["time"])
    if not seconds > 0:
        raise ValueError("no time passes between the readings")

    def mean(key: str, sources: list[dict[str, Any]] = readings) -> float | None:
        values = [float(source[key]) for source in sources if source.get(key) is not None]
        return fmean(values) if values else None

    gpm = [reading.get("gpm") or {} for reading in readings]
    gpu = GpuActivity(
        0,
        busy_percent=mean("gpu_util"),
        memory_percent=mean("memory_util"),
        watts=mean("watts"),
        sm_percent=mean("sm", gpm),
        tensor_percent=mean("tensor", gpm),
        dram_percent=mean("dram", gpm),
    )
    series = zip(*(reading["ranks"] for reading in readings), strict=True)
    ranks = tuple(_rank_sample(rank, list(each), seconds) for rank, each in enumerate(series))
    return NodeSample("", seconds, ranks, (gpu,))


def _rank_sample(rank: int, readings: list[dict[str, Any] | None], seconds: float) -> RankSample:
    """A reading is null once the process has ended."""
    alive = [reading for reading in readings if reading]

    def rate(key: str) -> float:
        return (float(alive[-1][key]) - float(alive[0][key])) / seconds if alive else 0.0

    doings = (_STATES.get(reading["state"], Doing.ASLEEP) if reading else Doing.GONE for reading in readings)
    return RankSample(
        rank,
        pid=0,
        timeline="".join(doing.value for doing in doings),
        gpu=0,
        cpu_percent=100 * rate("cpu_ticks") / _TICKS_A_SECOND,
        read_rate=rate("rchar"),
        write_rate=rate("wchar"),
    )


def _with_stack(rank: RankSample, dump: pyspy.Dump | None) -> RankSample:
    if dump is None:
        return rank
    return replace(rank, pid=dump.pid, stacks=(Stack(dump.frames, 1.0),), holds_gil=dump.holds_gil)


def _without_signals(dumps: Mapping[int, pyspy.Dump], report: ras.RasReport | None) -> Diagnosis:
    """One moment shows where the ranks stand, and not whether they move. Only a missing rank is a hang."""
    places: dict[str, list[int]] = {}
    for rank, dump in sorted(dumps.items()):
        places.setdefault(f"stands at {frames.read(dump.frames).place}", []).append(rank)
    groups = tuple(RankGroup(tuple(ranks), place) for place, ranks in places.items())
    evidence = (report.text,) if report else ()
    if report and report.missing:
        ranks_by_pid = {dump.pid: rank for rank, dump in dumps.items()}
        culprits = tuple(
            Culprit(ranks_by_pid.get(each.pid, each.rank), None, None, f"{report.finding} (pid {each.pid})")
            for each in report.missing
        )
        summary = "A process of the job does not answer, so its collectives cannot end."
        return Diagnosis(
            State.HUNG, Cause.UNKNOWN, Confidence.MEDIUM, summary, culprits, (), evidence, groups
        )
    summary = "These files show one moment. They cannot tell a hang from a checkpoint or from work."
    advice = ("Run `gpucheck job JOBID` while the job runs.",)
    return Diagnosis(State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, summary, (), advice, evidence, groups)
