"""What `storage` and `ingest` share: totals, remarks on the path, and naming a slow client."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any, TypeVar

from slurm_gpucheck.baseline.model import lower_is_better
from slurm_gpucheck.config.schema import Section
from slurm_gpucheck.config.storage import StorageSettings
from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.scan.session import Session
from slurm_gpucheck.system.hostlist import fold

S = TypeVar("S", bound=Section)
Figures = Mapping[str, Sequence[Measurement]]  # by node
_MOST_RETESTS = 8


def settings_of(session: Session, kind: type[S]) -> S:
    """All nodes run the same workload, so the first one's profile gives the presets."""
    presets = dict(session.surveys[session.subjects[0]].storage)
    ingest = presets.pop("ingest", {})
    settings = session.request.settings(kind, presets if kind is StorageSettings else ingest)
    session.resolved[kind.table] = {
        k: list(v) if isinstance(v, tuple) else v for k, v in vars(settings).items()
    }
    return settings


def has_path(session: Session, check: str, path: str) -> bool:
    if not path:
        session.say(
            session.subjects, check, Status.UNKNOWN, "no folder to test: give --path, or set [storage] path"
        )
    return bool(path)


def remark_on_path(
    session: Session, check: str, path: str, values: Mapping[str, Any], cached: Sequence[str] = ()
) -> None:
    def warn(message: str) -> None:
        session.shared.append(Finding(check, Status.WARN, message, device=path))

    if apart := [node for node, value in values.items() if value["sees"] < len(values)]:
        warn(
            f"{path} is not shared by all of {fold(values)}: "
            f"{fold(apart)} measured storage that others do not see"
        )
    if in_memory := [node for node, value in values.items() if value["in_memory"]]:
        warn(
            f"{path} is in memory on {fold(in_memory)}: "
            "the page cache served the reads, and no disk was tested"
        )
    elif cached:
        warn(
            f"the page cache served most reads on {fold(cached)}: use direct I/O, or files larger than memory"
        )


def judge(
    session: Session,
    check: str,
    figures: Figures,
    slow_percent: float,
    alone: Callable[[str, str], Sequence[Measurement]],
    note: str = "",
) -> None:
    """`alone` runs one figure's workload on one node. That decides, as sharing may be unfair."""
    rates = {node: {m.name: m for m in own if not lower_is_better(m.unit)} for node, own in figures.items()}
    for node, own in figures.items():
        for measurement in own:
            session.measure(node, measurement._replace(check=check), len(figures))
    for name, first in next(iter(rates.values())).items():
        total = sum(own[name].value for own in rates.values() if name in own)
        session.measure(None, Measurement(f"total_{name}", total, first.unit, None, check), len(figures))

    share, shortfalls = 1 - slow_percent / 100, {}
    for kind in session.kinds(figures):
        for node in kind:
            peers = [other for other in kind if other != node]
            usual = {name: median(rates[o][name].value for o in peers) for name in rates[node] if peers}
            ratios = {name: rates[node][name].value / usual[name] for name in usual if usual[name]}
            if ratios and ratios[name := min(ratios, key=ratios.__getitem__)] < share:
                shortfalls[node] = name, max(peers, key=lambda other: rates[other][name].value)
    for count, (node, (name, peer)) in enumerate(shortfalls.items()):
        value, unit = rates[node][name][1:3]
        if count >= _MOST_RETESTS:
            session.say(
                [node], check, Status.WARN, f"{name} {value:,.4g} {unit} is low; too many are to retest each"
            )
            continue
        session.progress(f"{check}: {node} alone, then {peer} alone")
        slow, good = (next((m.value for m in alone(n, name) if m.name == name), None) for n in (node, peer))
        if slow is None or good is None:
            session.say(
                [node],
                check,
                Status.UNKNOWN,
                f"{name} {value:,.4g} {unit} is low, and its retest did not run",
            )
        elif slow < share * good:
            text = f"slow client: {name} {slow:,.4g} {unit} when alone, {peer} {good:,.4g}"
            session.say([node], check, Status.FAIL, text, Action.INSPECT)
    for node, own_rates in rates.items():
        if all(f.check != check for f in session.reports[node].findings):
            session.say([node], check, Status.PASS, f"{len(own_rates)} rates measured{note}")
