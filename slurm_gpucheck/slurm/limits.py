"""Recognising the site limit that stops a job of ours, and saying how to lift it.

Slurm binds root's jobs by every limit of a partition, an association or a QOS.
"""

import re
from enum import Enum
from typing import NamedTuple

from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.model import JobRequest, Partition

OWN_PARTITION = (
    "add `PartitionName=gpucheck Nodes=ALL Hidden=YES RootOnly=YES DisableRootJobs=NO` to slurm.conf"
)
OWN_QOS = (
    "run `sacctmgr add qos gpucheck` and `sacctmgr modify user root set qos+=gpucheck`, "
    'and set [slurm] job_options = ["--qos=gpucheck"]'
)
_ROOTS_ASSOCIATION = "clear that limit for root with sacctmgr (`sacctmgr show assoc user=root` lists it)"
_ACCOUNT = 'name an account and a QOS that root may use: [slurm] job_options = ["--account=...", "--qos=..."]'
_JOB_OPTIONS = "give the options that this site requires in [slurm] job_options"


class Resource(Enum):
    """What a job must ask for less of, to get past a limit."""

    TIME = "time"
    MEMORY = "memory"
    SIZE = "size"  # nodes, or the CPUs and GPUs that come with them
    NOTHING = "nothing"  # only another partition or account can help


class Limit(NamedTuple):
    cause: str
    resource: Resource
    cure: str


CPUS_PER_NODE = Limit("MaxCPUsPerNode", Resource.SIZE, OWN_PARTITION)


class JobBlocked(SlurmError):
    """No form of the job gets past the site's limits."""

    def __init__(self, limit: Limit, fewer_nodes_may_help: bool = False) -> None:
        super().__init__(f"a limit of this site stops the job: {limit.cause}. To lift it, {limit.cure}")
        self.limit = limit
        self.fewer_nodes_may_help = fewer_nodes_may_help


# The reasons of a pending job that time will not lift.
_LIMIT_REASON = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Max\w+|QOS|Assoc|Account|Invalid(Account|QOS)"
    r"|JobHeld|Job's (QOS|account)"
)
# In both tables, the first pattern that is found in Slurm's words decides.
_RESOURCES = (
    ("Wall|TimeLimit|time limit is invalid|Minutes", Resource.TIME),
    ("Mem|CPU count per node", Resource.MEMORY),  # MaxMemPerCPU turns much memory into too many CPUs
    ("[Nn]ode|GRES|Cpu|CPU|Billing|processors|BadConstraints|topology", Resource.SIZE),
)
_CURES = (
    ("not permitted|NotAllowed|Partition", OWN_PARTITION),
    ("Assoc", _ROOTS_ASSOCIATION),
    ("Invalid ?([Aa]ccount|QOS|qos)", _ACCOUNT),
    ("QOS|PerAccount", OWN_QOS),
    ("Mem|BadConstraints|Invalid user id|time limit is invalid|[Nn]ode|processors", OWN_PARTITION),
)


def from_pending_reason(reason: str) -> Limit | None:
    """None for a job that only waits its turn."""
    return _limit(reason) if _LIMIT_REASON.match(reason) else None


def unnamed_in(partition: Partition) -> Limit:
    """For a job that stays pending on free nodes, in a partition that restricts accounts."""
    cause = f"most likely the accounts or QOSs that {partition.name} allows, though Slurm does not say so"
    return Limit(cause, Resource.NOTHING, OWN_PARTITION)


def from_refusal(message: str) -> Limit:
    """Any refusal is a limit, since a site's submit filter can give any words."""
    preamble = r"sbatch failed: |no allocation: |(sbatch|salloc): (error: )?|(Batch job|Job) sub\S+ failed: "
    words = re.sub(preamble, "", message)
    return _limit(words.replace("Invalid user id", "DisableRootJobs (Invalid user id)"))


def within_partition(limit: Limit, request: JobRequest, partition: Partition) -> Limit:
    """Slurm often says only PartitionConfig. This names the setting, as far as the partition shows it."""
    if limit.cause != "PartitionConfig":
        return limit
    count = len(request.nodes)
    if partition.max_nodes is not None and count > partition.max_nodes:
        setting, resource = f"MaxNodes={partition.max_nodes}", Resource.SIZE
    elif count < partition.min_nodes:
        setting, resource = f"MinNodes={partition.min_nodes}", Resource.NOTHING
    elif partition.max_minutes is not None and request.minutes > partition.max_minutes:
        setting, resource = "MaxTime", Resource.TIME
    elif request.memory_mib is None and (partition.max_mib_per_node or partition.max_mib_per_cpu):
        setting, resource = "the memory limit", Resource.MEMORY
    else:
        setting, resource = "AllowAccounts, AllowQos or a like setting", Resource.NOTHING
    return Limit(f"PartitionConfig: {setting} of {partition.name}", resource, OWN_PARTITION)


def _limit(cause: str) -> Limit:
    resource = next((kind for words, kind in _RESOURCES if re.search(words, cause)), Resource.NOTHING)
    cure = next((cure for words, cure in _CURES if re.search(words, cause)), _JOB_OPTIONS)
    return Limit(cause, resource, cure)
