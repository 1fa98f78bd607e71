"""`rails`: the addressing audit, then real probes in pairs."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from slurm_gpucheck.deep.checks.rails import audit, probe
from slurm_gpucheck.deep.checks.rails.probe import FULL, SMALL, Arrival, ProbeRails
from slurm_gpucheck.deep.cluster import links, pairs
from slurm_gpucheck.deep.cluster.addresses import Nic
from slurm_gpucheck.deep.cluster.pair_verdicts import Figure
from slurm_gpucheck.deep.cluster.planner import Trial
from slurm_gpucheck.deep.cluster.rendezvous import ARRIVAL_SECONDS
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.survey import Survey
from slurm_gpucheck.model.results import Action, Status
from slurm_gpucheck.system.hostlist import fold


# It runs first, as a wrong address explains a slow link, and a slow link a slow collective.
@deep_check("rails", scope=Scope.PAIRS, seconds=120, default=True, order=10)
def rails(cluster: ClusterUnderTest) -> None:
    """RoCE addresses, routes, ARP settings and MTUs, then real probes."""
    for group in cluster.like_groups(cluster.eligible(links.unread_nics)):
        is_wanted = cluster.is_named or any(map(cluster.is_owed_by, group))
        nics = {
            node: _rail_nics(cluster.surveys[node], own, is_wanted)
            for node, own in links.own_nics(cluster, group).items()
        }
        if max(map(len, nics.values())) < 2:
            cluster.report(group, Status.SKIP, "fewer than two Ethernet rails")
            continue
        links.report_missing(cluster, nics, Status.FAIL)
        cluster.report([node for node in group if not nics[node]], Status.SKIP, "no Ethernet rail")
        for node, finding in audit.audit(nics):
            cluster.found.add(node, finding)
        nodes = [node for node in group if nics[node]]
        if len(nodes) == 1:
            text = f"{len(nics[nodes[0]])} rails audited, with no like node to probe"
            cluster.report_uncompared(nodes, text, otherwise=Status.PASS)
        else:
            test = _ProbeTest(cluster, nics)
            test.judge(nodes)
            test.report_routing()


def _rail_nics(survey: Survey, nics: Mapping[str, Nic], is_wanted: bool) -> dict[str, Nic]:
    """The named interfaces, else the RoCE ports'. With neither, a wanted check takes all but the host's."""
    roce = {rail.netdev for rail in survey.rails if rail.netdev}
    if not survey.expects_rdma and not is_wanted:
        roce = set()
    ethernet = {name: nic for name, nic in nics.items() if nic.ethernet}
    if survey.nics_named:
        return ethernet
    if roce or not is_wanted:
        return {name: nic for name, nic in ethernet.items() if name in roce}
    subnets = [nic.subnet for nic in ethernet.values()]
    return {
        name: nic for name, nic in ethernet.items() if not nic.management or subnets.count(nic.subnet) > 1
    }


def _at_full_mtu(name: str) -> str:
    return f"{name} at its full MTU"


class _ProbeTest(pairs.PairTest):
    """A lane's figure is 1 if its probes get through both ways, and else 0."""

    figure = Figure("", "", action=Action.CONFIG)

    def __init__(self, cluster: ClusterUnderTest, nics: links.NicsByNode) -> None:
        super().__init__(cluster)
        self.nics = nics
        # By node: the NIC that a probe was addressed to, and the one that it arrived on.
        self.misdelivered: dict[str, dict[str, str]] = defaultdict(dict)
        # By node: the rails with no way between them.
        self.unrouted: dict[str, set[tuple[str, str]]] = defaultdict(set)

    def floors(self) -> Mapping[str, float]:
        names = {name for own in self.nics.values() for name in own}
        return {lane: 1.0 for name in names for lane in (name, _at_full_mtu(name))}

    def run_round(self, planned: list[Trial]) -> list[Trial]:
        tasks = {
            trial.pair: ProbeRails(
                self.cluster.rendezvous(trial.pair), links.nic_links(trial.pair, self.nics)
            )
            for trial in planned
        }
        groups = [dict.fromkeys(pair, task) for pair, task in tasks.items()]
        answers, trials = self.cluster.run(groups, ARRIVAL_SECONDS + probe.SECONDS), []
        for trial in planned:
            one, other = (answers[node].value for node in trial.pair)
            if one is None or other is None:
                trials.append(pairs.unanswered(trial, answers))
            else:
                trials.append(self._result(trial, tasks[trial.pair].links, (one, other)))
        return trials

    def _result(
        self, trial: Trial, ends: Sequence[tuple[Nic, Nic]], sides: Sequence[Sequence[Arrival]]
    ) -> Trial:
        self.cluster.keep_raw(f"rails-{'-'.join(trial.pair)}.json", {"links": ends, "arrived": sides})
        one, other = ({(seen.source, seen.target, seen.size) for seen in side} for side in sides)
        both_ways = one & other
        working = [link for link in range(len(ends)) if (link, link, SMALL) in both_ways]
        figures = {}
        for link, (nic, _) in enumerate(ends):
            figures[nic.name] = float(link in working)
            if link in working:
                figures[_at_full_mtu(nic.name)] = float((link, link, FULL) in both_ways)
        for place, node in enumerate(trial.pair):
            own = [link[place] for link in ends]
            for seen in sides[place]:
                addressed = own[seen.target]
                if own[seen.source].subnet == addressed.subnet and seen.interface != addressed.name:
                    self.misdelivered[node][addressed.name] = seen.interface
            for first, second in itertools.combinations(working, 2):
                if not {(first, second, SMALL), (second, first, SMALL)} <= both_ways:
                    self.unrouted[node].add((own[first].name, own[second].name))
        return trial._replace(figures=figures)

    def report_routing(self) -> None:
        for node, arrivals in self.misdelivered.items():
            name, interface = min(arrivals.items())
            message = (
                f"ARP flux: traffic for {name} arrives on {interface}: set arp_ignore=1 and arp_announce=2, "
                "then `ip neigh flush all` on its peers"
            )
            evidence = [f"for {name}, on {interface}" for name, interface in sorted(arrivals.items())]
            self.cluster.report([node], Status.FAIL, message, Action.CONFIG, name, evidence)
        if self.unrouted:
            one, other = min(names for found in self.unrouted.values() for names in found)
            message = (
                f"rails {one} and {other} cannot reach each other on {fold(self.unrouted)}: "
                "route the other rails' subnets through each NIC's gateway, or set NCCL_CROSS_NIC=0"
            )
            self.cluster.report_shared(Status.WARN, message, Action.CONFIG)
