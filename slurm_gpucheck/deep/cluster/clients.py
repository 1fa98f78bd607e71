"""What `storage` and `ingest` share: totals, remarks on the path, and naming a slow client."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from slurm_gpucheck.baseline.model import lower_is_better
from slurm_gpucheck.config.schema import Section
from slurm_gpucheck.config.storage import StorageSettings
from slurm_gpucheck.deep.cluster.workspace import PathFacts
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Action, Measurement, Status
from slurm_gpucheck.remote import codec
from slurm_gpucheck.system.hostlist import fold

S = TypeVar("S", bound=Section)
Rates = Mapping[str, Mapping[str, Measurement]]  # by node, then by name
# Runs the workload of the named figure on one node. It gives no figures if that fails.
RunAlone = Callable[[str, str], Sequence[Measurement]]
_MOST_RETESTS = 8


class _Shortfall(NamedTuple):
    node: str
    rate: Measurement  # its worst, against its peers
    best_peer: str


def settings_of(cluster: ClusterUnderTest, kind: type[S]) -> S:
    """All nodes run the same workload, so the first one's profile gives the presets."""
    presets = dict(cluster.surveys[cluster.subjects[0]].storage)
    ingest = presets.pop("ingest", {})
    settings = cluster.request.settings(kind, presets if kind is StorageSettings else ingest)
    cluster.found.tables[kind.table] = codec.encode(settings)
    return settings


def changed(settings: S, **values: object) -> S:
    return type(settings)(codec.encode(settings) | values)


def require_path(settings: StorageSettings) -> None:
    if not settings.path:
        raise GpucheckError("no folder to test: give --path, or set [storage] path")


def taking_part(cluster: ClusterUnderTest, nodes: Sequence[str]) -> list[str]:
    """Partners add to the file system's load, so they come only where a node has to be compared."""
    return list(nodes) if any(map(cluster.is_owed_by, nodes)) else cluster.without_partners(nodes)


def remark_on_path(
    cluster: ClusterUnderTest, path: str, facts: Mapping[str, PathFacts], cached: Sequence[str] = ()
) -> None:
    def warn(message: str) -> None:
        cluster.report_shared(Status.WARN, message, device=path)

    if apart := [node for node, own in facts.items() if own.nodes_seen < len(facts)]:
        unseen = f"{fold(apart)} measured storage that others do not see"
        warn(f"{path} is not shared by all of {fold(facts)}: {unseen}")
    if in_memory := [node for node, own in facts.items() if own.in_memory]:
        untested = "the page cache served the reads, and no disk was tested"
        warn(f"{path} is in memory on {fold(in_memory)}: {untested}")
    elif cached:
        cure = "use direct I/O, or files larger than memory"
        warn(f"the page cache served most reads on {fold(cached)}: {cure}")


def judge(
    cluster: ClusterUnderTest,
    figures: Mapping[str, Sequence[Measurement]],
    slow_percent: float,
    run_alone: RunAlone,
    note: str = "",
) -> None:
    """A client that falls short is run alone, and that decides, as sharing may be unfair."""
    rates = {node: {m.name: m for m in own if not lower_is_better(m.unit)} for node, own in figures.items()}
    for node, own in figures.items():
        for measurement in own:
            cluster.measure(node, measurement, len(figures))
    for name, first in next(iter(rates.values())).items():
        total = sum(own[name].value for own in rates.values() if name in own)
        cluster.measure(None, Measurement(f"total_{name}", total, first.unit), len(figures))

    share, groups = 1 - slow_percent / 100, cluster.like_groups(figures)
    shortfalls = [found for group in groups for found in _shortfalls(group, rates, share)]
    for shortfall in shortfalls[:_MOST_RETESTS]:
        _retest(cluster, shortfall, share, run_alone)
    for node, rate, _ in shortfalls[_MOST_RETESTS:]:
        cluster.report_uncompared([node], f"{_is_low(rate)}; too many are to retest each", Status.WARN)
    for group in groups:
        for node in (node for node in group if not cluster.has_verdict(node)):
            text = f"{len(rates[node])} rates measured{note}"
            if not any(rate.value for rate in rates[node].values()):
                cluster.report([node], Status.UNKNOWN, f"no operation succeeded{note}")
            elif len(group) == 1 and cluster.is_owed_by(node):
                cluster.report([node], Status.UNKNOWN, f"{text}, with no like node to compare them with")
            else:
                cluster.report([node], Status.PASS, text)


def _shortfalls(group: Sequence[str], rates: Rates, share: float) -> list[_Shortfall]:
    found = []
    for node in group:
        peers = [other for other in group if other != node]
        ratios = {}
        for name, rate in rates[node].items():
            if usual := median([rates[peer][name].value for peer in peers] or [0]):
                ratios[name] = rate.value / usual
        worst = min(ratios, key=ratios.__getitem__, default=None)
        if worst and ratios[worst] < share:
            peer_rates = {peer: rates[peer][worst].value for peer in peers}
            found.append(_Shortfall(node, rates[node][worst], max(peers, key=peer_rates.__getitem__)))
    return found


def _retest(cluster: ClusterUnderTest, shortfall: _Shortfall, share: float, run_alone: RunAlone) -> None:
    node, rate, peer = shortfall

    def alone(client: str) -> float | None:
        return next((m.value for m in run_alone(client, rate.name) if m.name == rate.name), None)

    cluster.progress(f"{node} alone, then {peer} alone")
    slow, good = alone(node), alone(peer)
    if slow is None or good is None:
        cluster.report([node], Status.UNKNOWN, f"{_is_low(rate)}, and its retest did not run")
    elif slow < share * good:
        text = f"slow client: {rate.name} {slow:,.4g} {rate.unit} when alone, {peer} {good:,.4g}"
        cluster.report([node], Status.FAIL, text, Action.INSPECT)


def _is_low(rate: Measurement) -> str:
    return f"{rate.name} {rate.value:,.4g} {rate.unit} is low"
