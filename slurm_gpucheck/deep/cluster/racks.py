"""The trays of racks in a check across nodes. Two of them have two ways between them: NVLink and NICs."""

from collections.abc import Sequence

from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.deep.nccl_settings import MULTI_NODE_NVLINK


def racks_of(cluster: ClusterUnderTest, nodes: Sequence[str]) -> dict[str, str]:
    """By node; empty unless all are trays. Where Slurm and the config have no rack, a domain is one."""
    surveys, context = cluster.surveys, cluster.context
    if not all(surveys[node].in_rack for node in nodes):
        return {}
    return {n: context.racks.get(n) or surveys[n].domain or context.switches.get(n, "unknown") for n in nodes}


def has_nvlink_between(cluster: ClusterUnderTest, nodes: Sequence[str]) -> bool:
    """A site may have switched it off."""
    surveys = [cluster.surveys[node] for node in nodes]
    return all(each.in_rack and each.nccl_settings.get(MULTI_NODE_NVLINK) != "0" for each in surveys)


class OverOneWay(ClusterUnderTest):
    """The same check, with NCCL held to NVLink or to the NICs."""

    def __init__(self, cluster: ClusterUnderTest, over_nvlink: bool) -> None:
        super().__init__(cluster.check, cluster.context, cluster.request, cluster.found)
        self._way = "nvlink" if over_nvlink else "nics"
        env = {MULTI_NODE_NVLINK: "1" if over_nvlink else "0"}
        self.surveys = {
            node: each._replace(nccl_env=each.nccl_env | env) for node, each in self.surveys.items()
        }

    def keep_raw(self, file_name: str, content: object) -> None:
        super().keep_raw(f"{self._way}-{file_name}", content)
