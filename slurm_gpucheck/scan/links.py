"""`net` and `rdma`: the throughput of each NIC, in pairs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any

from slurm_gpucheck.deep.fabric.addresses import Nic
from slurm_gpucheck.deep.fabric.rendezvous import ARRIVAL_SECONDS
from slurm_gpucheck.deep.fabric.survey import Survey
from slurm_gpucheck.deep.fabric.throughput import SLACK_SECONDS
from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.scan import pairs
from slurm_gpucheck.scan.planner import Pair, Trial
from slurm_gpucheck.scan.session import Session
from slurm_gpucheck.tools import iperf3, neper, perftest
from slurm_gpucheck.tools.common import Judged

Lanes = Mapping[str, Mapping[str, Any]]  # by node, then by name


def own_nics(session: Session, nodes: Sequence[str]) -> dict[str, dict[str, Nic]]:
    """An address that several nodes have leads to none of them."""
    owners = Counter(nic.address for node in nodes for nic in session.surveys[node].nics)
    return {node: {n.name: n for n in session.surveys[node].nics if owners[n.address] == 1} for node in nodes}


def links_of(pair: Pair, lanes: Lanes) -> list[list[Any]]:
    """Interfaces of one name, and then what is left over in one subnet."""
    one, other = (dict(lanes[node]) for node in pair)
    links = [[one.pop(name), other.pop(name)] for name in list(one) if name in other]
    for nic in (lane for lane in one.values() if isinstance(lane, Nic)):
        if name := next((name for name, peer in other.items() if peer.subnet == nic.subnet), None):
            links.append([nic, other.pop(name)])
    return links


def report_missing(session: Session, check: str, lanes: Lanes, status: Status) -> None:
    """A NIC that is down takes no part in the test, and must not pass by that."""
    counts = Counter(name for own in lanes.values() for name in own)
    usual = [name for name, count in counts.items() if 2 * count > len(lanes)]
    for node, own in lanes.items():
        for name in (name for name in usual if name not in own and len(own) < len(usual)):
            message = f"{name} is up on most of its peers, but here it is down or has no address"
            session.add(node, Finding(check, status, message, Action.CONFIG, name))


def net(session: Session) -> None:
    def obstacle(survey: Survey) -> tuple[Status, str] | None:
        return (Status.UNKNOWN, survey.nic_problem) if survey.nic_problem else None

    for group in session.kinds(session.able("net", obstacle)):
        lanes = own_nics(session, group)
        report_missing(session, "net", lanes, Status.WARN)
        with_neper = all({"tcp_stream", "tcp_rr"} <= set(session.surveys[node].tools) for node in group)
        tool, judge = ("neper", neper.judge) if with_neper else ("iperf3", iperf3.judge)
        task = {"tool": tool, "streams": session.settings.streams}
        task["slow"] = [node for node, fault in session.request.faults.items() if fault == "slow"]
        floor = session.surveys[group[0]].floors["tcp_gbits"]
        floors = {name: floor for own in lanes.values() for name in own}
        needs = ("tcp_stream", "neper") if with_neper else ("iperf3", "iperf3 or neper")
        _Throughput(session, "net", lanes, task, judge).run(floors, needs, f" ({tool})")


def rdma(session: Session) -> None:
    def obstacle(survey: Survey) -> tuple[Status, str] | None:
        return None if survey.rails else (Status.SKIP, "no active InfiniBand or RoCE port")

    for group in session.kinds(session.able("rdma", obstacle)):
        lanes = {node: {rail.name: rail for rail in session.surveys[node].rails} for node in group}
        report_missing(session, "rdma", lanes, Status.WARN)
        floor = session.surveys[group[0]].floors["rdma_gbits"]
        # A storage port may be slower by design than the floor of the compute ports.
        floors = {name: floor * (rail.rate > floor) for own in lanes.values() for name, rail in own.items()}
        _Throughput(session, "rdma", lanes, {}, perftest.judge).run(floors, ("ib_write_bw", "perftest"), "")


class _Throughput:
    def __init__(
        self, session: Session, check: str, lanes: Lanes, task: dict[str, Any], judge: Callable[[str], Judged]
    ) -> None:
        self.session, self.check, self.lanes, self.task, self.judge = session, check, lanes, task, judge
        self.latencies: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.direct: set[tuple[str, str]] = set()

    def run(self, floors: Mapping[str, float], needs: tuple[str, str], note: str) -> None:
        session, able = self.session, []
        for node, own in self.lanes.items():
            if not own:
                session.say([node], self.check, Status.SKIP, "no interface with an address of its own")
            elif len(self.lanes) > 1 and needs[0] not in session.surveys[node].tools:
                session.say(
                    [node], self.check, Status.UNKNOWN, f"{needs[0]} was not found: install {needs[1]}"
                )
            else:
                able.append(node)
        if able:
            pairs.run(
                session, pairs.PairCheck(self.check, "throughput", "Gb/s", self._round, floors, note), able
            )
        for (node, lane), values in self.latencies.items():
            session.measure(node, Measurement("latency", median(values), "us", lane, self.check), 2)
        for node, lane in sorted(self.direct):
            session.measure(node, Measurement("gpudirect", 1, "", lane, self.check), 2)

    def _round(self, planned: list[Trial]) -> list[Trial]:
        session, seconds, groups = self.session, self.session.settings.seconds, []
        for trial in planned:
            links = links_of(trial.pair, self.lanes)
            task = {"op": self.check, "party": session.party(trial.pair), "links": links, "seconds": seconds}
            groups.append(dict.fromkeys(trial.pair, task | self.task))
        most = max(map(len, self.lanes.values()))
        answers = session.launcher.run(groups, ARRIVAL_SECONDS + most * 2 * (seconds + 2 * SLACK_SECONDS))
        return [
            pairs.unanswered(trial, answers)
            or self._read(trial, [answers[node].value for node in trial.pair])
            for trial in planned
        ]

    def _read(self, trial: Trial, sides: list[dict[str, Any]]) -> Trial:
        """A link's figure is that of its slower direction."""
        figures: dict[str, float] = {}
        failure = "" if sides[0] else "the two have no NIC in common"
        for node, peer, side in zip(trial.pair, trial.pair[::-1], sides, strict=True):
            for lane, result in side.items():
                rate, why = 0.0, result.get("failure", "")
                if sent := result.get("sent"):
                    self.session.raw[f"{self.check}-{node}-to-{peer}-{lane}.txt"] = sent["output"]
                    findings, measured = self.judge(sent["output"])
                    rate = next((m.value for m in measured if m.name == "throughput"), 0.0)
                    why = "" if rate else findings[0].message if sent["output"].strip() else sent["why"]
                figures[lane] = min(rate, figures.get(lane, rate))
                failure = failure or (why and f"{lane}: {why}")
                trips = neper.judge(result["trips"]["output"])[1] if "trips" in result else []
                if latency := next((m.value for m in trips if m.name == "latency"), result.get("latency")):
                    self.latencies[node, lane].append(latency)
                if result.get("gpudirect"):
                    self.direct.add((node, lane))
        return trial._replace(figures=figures, failure=failure)
