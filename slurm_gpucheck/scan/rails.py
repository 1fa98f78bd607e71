"""`rails`: the addressing audit, then real probes in pairs."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from slurm_gpucheck.deep.fabric.addresses import Nic
from slurm_gpucheck.deep.fabric.rendezvous import ARRIVAL_SECONDS
from slurm_gpucheck.deep.fabric.survey import Survey
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.scan import pairs, rail_audit
from slurm_gpucheck.scan.links import links_of, own_nics, report_missing
from slurm_gpucheck.scan.planner import Trial
from slurm_gpucheck.scan.session import Session
from slurm_gpucheck.system.hostlist import fold


def run(session: Session) -> None:
    def obstacle(survey: Survey) -> tuple[Status, str] | None:
        return (Status.UNKNOWN, survey.nic_problem) if survey.nic_problem else None

    for group in session.kinds(session.able("rails", obstacle)):
        insist = "rails" in session.request.insist
        lanes = {n: _rails(session.surveys[n], nics, insist) for n, nics in own_nics(session, group).items()}
        if max(map(len, lanes.values())) < 2:
            session.say(group, "rails", Status.SKIP, "fewer than two Ethernet rails")
            continue
        report_missing(session, "rails", lanes, Status.FAIL)
        faulty = {node for node, own in lanes.items() if not own}
        session.say(faulty, "rails", Status.SKIP, "no Ethernet rail")
        for node, finding in rail_audit.audit(lanes):
            session.add(node, finding)
        probes = _Probes(session, lanes)
        floors = {lane: 1.0 for own in lanes.values() for name in own for lane in (name, _full(name))}
        if able := [node for node in group if node not in faulty]:
            if len(able) == 1:
                session.say(
                    able, "rails", Status.PASS, f"{len(lanes[able[0]])} rails audited, with no probes"
                )
            else:
                pairs.run(
                    session,
                    pairs.PairCheck("rails", "", "", probes.round, floors, action=Action.CONFIG),
                    able,
                )
        probes.report()


def _rails(survey: Survey, nics: Mapping[str, Nic], insist: bool) -> dict[str, Nic]:
    """The named interfaces, else the RoCE ports'. Asked for by name, it takes any but the host's own."""
    roce = {rail.netdev for rail in survey.rails if rail.netdev}
    ethernet = {name: nic for name, nic in nics.items() if nic.ethernet}
    if survey.nics_named:
        return ethernet
    if roce or not insist:
        return {name: nic for name, nic in ethernet.items() if name in roce}
    subnets = [nic.subnet for nic in ethernet.values()]
    return {
        name: nic for name, nic in ethernet.items() if not nic.management or subnets.count(nic.subnet) > 1
    }


def _full(name: str) -> str:
    return f"{name} at its full MTU"


class _Probes:
    def __init__(self, session: Session, lanes: Mapping[str, Mapping[str, Nic]]) -> None:
        self.session, self.lanes = session, lanes
        self.strays: dict[str, dict[str, str]] = defaultdict(
            dict
        )  # node -> addressed NIC -> where it arrived
        self.apart: dict[str, set[tuple[str, str]]] = defaultdict(
            set
        )  # node -> rails with no way between them

    def round(self, planned: list[Trial]) -> list[Trial]:
        links = {trial.pair: links_of(trial.pair, self.lanes) for trial in planned}
        tasks = {
            p: {"op": "rails", "party": self.session.party(p), "links": ends} for p, ends in links.items()
        }
        groups = [dict.fromkeys(pair, task) for pair, task in tasks.items()]
        answers = self.session.launcher.run(groups, ARRIVAL_SECONDS + 30)
        return [
            pairs.unanswered(t, answers)
            or self._read(t, links[t.pair], [answers[node].value for node in t.pair])
            for t in planned
        ]

    def _read(self, trial: Trial, links: list[list[Nic]], sides: list[list[Any]]) -> Trial:
        self.session.raw[f"rails-{'-'.join(trial.pair)}.json"] = {"links": links, "arrived": sides}
        through = set.intersection(*({tuple(probe[:3]) for probe in side} for side in sides))
        working = [at for at in range(len(links)) if (at, at, "small") in through]
        figures = {}
        for at, (nic, _) in enumerate(links):
            figures[nic.name] = float(at in working)
            if at in working:
                figures[_full(nic.name)] = float((at, at, "full") in through)
        for place, (node, side) in enumerate(zip(trial.pair, sides, strict=True)):
            names = [ends[place].name for ends in links]
            for source, target, _, interface in side:
                same_subnet = links[source][place].subnet == links[target][place].subnet
                if same_subnet and interface != names[target]:
                    self.strays[node][names[target]] = interface
            for one, other in itertools.combinations(working, 2):
                if not {(one, other, "small"), (other, one, "small")} <= through:
                    self.apart[node].add((names[one], names[other]))
        return trial._replace(figures=figures)

    def report(self) -> None:
        for node, strays in self.strays.items():
            name, interface = min(strays.items())
            message = (
                f"ARP flux: traffic for {name} arrives on {interface}: set arp_ignore=1 and arp_announce=2, "
                "then `ip neigh flush all` on its peers"
            )
            evidence = tuple(f"for {name}, on {interface}" for name, interface in sorted(strays.items()))
            self.session.add(node, Finding("rails", Status.FAIL, message, Action.CONFIG, name, evidence))
        if self.apart:
            one, other = min(rails for found in self.apart.values() for rails in found)
            message = (
                f"rails {one} and {other} cannot reach each other on {fold(self.apart)}: "
                "route the other rails' "
                "subnets through each NIC's gateway, or set NCCL_CROSS_NIC=0"
            )
            self.session.shared.append(Finding("rails", Status.WARN, message, Action.CONFIG))
