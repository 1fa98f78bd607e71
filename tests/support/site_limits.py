"""The limits that sites put on jobs, each on a real cluster of three nodes."""

import shutil
from typing import NamedTuple

import pytest


class SiteLimit(NamedTuple):
    name: str
    doctor_says: str  # the status of its test job: with `fail`, no node can return
    cause: str  # a pattern for that finding's message
    partition: str = ""  # options for the partition
    conf: str = ""
    sacctmgr: tuple[str, ...] = ()

    def cluster(self, make_cluster, **options):
        if self.sacctmgr and not shutil.which("slurmdbd"):
            pytest.skip("needs slurmdbd and MariaDB: make test-slurmdbd")
        accounting = {"MC_ACCOUNTING": 1} if self.sacctmgr else {}
        cluster = make_cluster(nodes=3, MC_EXTRA_CONF=self.conf, **accounting, **options)
        for command in self.sacctmgr:
            cluster.run("sacctmgr", "-i", *command.split())
        if self.partition:
            cluster.run("scontrol", "update", "partitionname=gpu", *self.partition.split())
        return cluster


SHORT_PARTITION = "EnforcePartLimits=ALL\nPartitionName=short Nodes=n[1-3] MaxTime=5 MinNodes=4"
LIMITS = [
    SiteLimit("MaxMemPerNode", "pass", "changed to fit", "MaxMemPerNode=500"),
    SiteLimit("MaxMemPerCPU", "pass", "started", "MaxMemPerCPU=50"),
    SiteLimit("ClusterMaxMem", "pass", "started", conf="MaxMemPerNode=300"),
    SiteLimit("MaxCPUsPerNode", "pass", "changed to fit", "MaxCPUsPerNode=6"),
    SiteLimit("MaxNodes", "warn", "only one node", "MaxNodes=1"),
    SiteLimit("MinNodes", "warn", "needs 2 nodes", "MinNodes=2"),
    SiteLimit("DisableRootJobs", "fail", "Invalid user id", "DisableRootJobs=YES"),
    SiteLimit("EnforcePartLimits", "pass", "started", conf=SHORT_PARTITION),
    SiteLimit("MaxTime", "warn", "only 10 min", "MaxTime=10", conf="EnforcePartLimits=ALL"),
    SiteLimit(
        "AllowAccounts", "fail", "PartitionConfig|ccount", "AllowAccounts=users", sacctmgr=("show qos",)
    ),
    SiteLimit("AllowQos", "fail", "QOS", "AllowQos=high", sacctmgr=("add qos high",)),
    SiteLimit("MaxWall", "warn", "QOSMaxWall", sacctmgr=("modify qos normal set MaxWall=10",)),
    SiteLimit(
        "MaxTRESPerUser", "warn", "QOSMaxGRES", sacctmgr=("modify qos normal set MaxTRESPerUser=gres/gpu=2",)
    ),
    SiteLimit(
        "MaxTRESPerJob", "fail", "QOSMaxGRES", sacctmgr=("modify qos normal set MaxTRESPerJob=gres/gpu=1",)
    ),
]
IN_EVERY_RUN = ("MaxMemPerNode", "DisableRootJobs")


def each_limit(in_every_run=IN_EVERY_RUN):
    cases = [
        pytest.param(limit, id=limit.name, marks=[] if limit.name in in_every_run else [pytest.mark.slow])
        for limit in LIMITS
    ]
    return pytest.mark.parametrize("limit", cases)


def apply_cure(cluster, cure):
    """Does what a message says, as an admin would. Returns lines for the config."""
    quoted = cure.split("`")[1::2]
    assert quoted, f"no command in: {cure}"
    for words in map(str.split, quoted):
        if words[0] == "sacctmgr":
            cluster.run("sacctmgr", "-i", *words[1:])
        else:
            cluster.run("scontrol", "create", *words)
    return "[slurm]\n" + cure.partition("[slurm] ")[2] + "\n"
