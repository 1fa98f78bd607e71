"""Reading how the cluster is set up: its config, partitions, topology and plugins."""

import os
import re

from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.commands.base import Commands, Row, host_names
from slurm_gpucheck.slurm.model import Location, Partition, Topology
from slurm_gpucheck.slurm.site_config import SiteConfig


class ClusterCommands(Commands):
    def location(self) -> Location:
        conf = self.runner.environment().get("SLURM_CONF")
        try:
            bin_dir = os.path.dirname(os.path.abspath(self.runner.program("scontrol")))
        except SlurmError:
            bin_dir = None
        return Location(bin_dir, os.path.abspath(conf) if conf else None)

    def site_config(self) -> SiteConfig:
        # With no file named, scontrol finds its own: in the usual place, or from a controller in DNS.
        named = self.runner.environment().get("SLURM_CONF")
        if named and not os.path.exists(named):  # scontrol would wait a minute for it to appear
            raise SlurmError(f"{named} does not exist: correct SLURM_CONF or [slurm] conf")
        return SiteConfig(self.runner.run("scontrol", "show", "config"))

    def private_data(self) -> frozenset[str]:
        return frozenset(self.site_config().text("PrivateData").lower().split(",")) - {"", "none"}

    def partitions(self) -> list[Partition]:
        return [_partition(record) for record in self._show("partition") if "PartitionName" in record]

    def switches(self, partition: str = "") -> dict[str, str]:
        own_topologies = {found.name: found.topology for found in self.partitions()} if partition else {}
        return self.topology(own_topologies.get(partition, "")).switches

    def topology(self, name: str = "") -> Topology:
        shown = self._show("topology", name) if name else self._show("topology")
        records = [record for record in shown if _name(record) and record.get("Nodes")]
        children = {child for record in records for child in host_names(record.get("Switches", ""))}
        return Topology(
            switches={_name(each): each["Nodes"] for each in records if each.get("Level", "0") == "0"},
            islands={_name(each): each["Nodes"] for each in records if _name(each) not in children},
        )

    def blocks(self) -> dict[str, str]:
        blocks: dict[str, str] = {}
        for name in sorted({"", *(partition.topology for partition in self.partitions())}):
            shown = self._show("topology", name) if name else self._show("topology")
            blocks |= {each["BlockName"]: each.get("Nodes", "") for each in shown if "BlockName" in each}
        return blocks

    def names_of_this_host(self) -> list[str]:
        return self.runner.run("scontrol", "show", "aliases").split()

    def mpi_plugins(self) -> list[str]:
        command = [self.runner.program("srun"), "--mpi=list"]
        output = self.runner.execute("srun", command, with_stderr=True)
        return [*re.findall(r"^(?:srun: |\t)(\w+)$", output, re.MULTILINE), *re.findall(r"pmix_v\d+", output)]

    def has_job_option(self, option: str) -> bool:
        return option in self.runner.run("sbatch", "--help")


def _name(record: Row) -> str:
    return record.get("SwitchName") or record.get("BlockName", "")


def _partition(record: Row) -> Partition:
    allows_all = record.get("AllowAccounts") == record.get("AllowQos") == "ALL"  # a Deny takes its place
    return Partition(
        name=record["PartitionName"],
        max_minutes=_minutes(record.get("MaxTime", "")),
        min_nodes=_count(record.get("MinNodes", "")) or 0,
        max_nodes=_count(record.get("MaxNodes", "")),
        max_cpus_per_node=_count(record.get("MaxCPUsPerNode", "")),
        max_mib_per_node=_count(record.get("MaxMemPerNode", "")),
        max_mib_per_cpu=_count(record.get("MaxMemPerCPU", "")),
        saves_power=_count(record.get("SuspendTime", "")) is not None,
        topology=record.get("Topology", ""),
        restricts_accounts=not allows_all,
    )


def _count(text: str) -> int | None:
    return int(text) if text.isdigit() else None


def _minutes(text: str) -> int | None:
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", text)
    if not found:
        return None
    days, hours, minutes = (int(part or 0) for part in found.groups())
    return (days * 24 + hours) * 60 + minutes
