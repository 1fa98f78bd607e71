"""Matching two nodes' NICs, so that each is tested against its counterpart."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from slurm_gpucheck.deep.cluster.addresses import Nic
from slurm_gpucheck.deep.cluster.rdma_ports import Rail
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest, Obstacle
from slurm_gpucheck.deep.survey import Survey
from slurm_gpucheck.model.results import Action, Status

NicsByNode = Mapping[str, Mapping[str, Nic]]  # then by name


def unread_nics(survey: Survey) -> Obstacle | None:
    return Obstacle(Status.UNKNOWN, survey.nic_problem) if survey.nic_problem else None


def own_nics(cluster: ClusterUnderTest, nodes: Sequence[str]) -> dict[str, dict[str, Nic]]:
    """An address that several nodes have leads to none of them."""
    owners = Counter(nic.address for node in nodes for nic in cluster.surveys[node].nics)
    return {
        node: {nic.name: nic for nic in cluster.surveys[node].nics if owners[nic.address] == 1}
        for node in nodes
    }


def nic_links(pair: Sequence[str], nics: NicsByNode) -> list[tuple[Nic, Nic]]:
    """Interfaces of one name, and then what is left over in one subnet."""
    one, other = (dict(nics[node]) for node in pair)
    links = [(one.pop(name), other.pop(name)) for name in list(one) if name in other]
    for nic in one.values():
        if name := next((name for name, peer in other.items() if peer.subnet == nic.subnet), None):
            links.append((nic, other.pop(name)))
    return links


def rail_links(one: Sequence[Rail], other: Sequence[Rail]) -> list[tuple[Rail, Rail]]:
    """A port's name can differ between like nodes, and between boots, while its slot stays the same.

    So ports are matched by slot where the nodes have the same slots, else by name, and last in PCI order.
    """
    for key in (_slot, _name):
        ours, theirs = ({key(rail): rail for rail in rails} for rails in (one, other))
        are_distinct = len(ours) == len(one) and len(theirs) == len(other)
        if are_distinct and (ours.keys() <= theirs.keys() or theirs.keys() <= ours.keys()):
            return [(rail, theirs[place]) for place, rail in ours.items() if place in theirs]
    if len(one) == len(other):
        return list(zip(sorted(one, key=_slot), sorted(other, key=_slot), strict=True))
    return [(rail, peer) for rail in one for peer in other if rail.name == peer.name]


def _slot(rail: Rail) -> str:
    return f"{rail.address}/{rail.number}"


def _name(rail: Rail) -> str:
    return rail.name


def report_missing(cluster: ClusterUnderTest, names: Mapping[str, Collection[str]], status: Status) -> None:
    """A NIC that is down takes no part in the test, and must not pass by that. `names` are by node."""
    counts = Counter(name for own in names.values() for name in own)
    usual = [name for name, count in counts.items() if 2 * count > len(names)]
    for node, own in names.items():
        for name in usual:
            if name not in own and len(own) < len(usual):
                message = f"{name} is up on most of its peers, but here it is down or has no address"
                cluster.report([node], status, message, Action.CONFIG, name)
