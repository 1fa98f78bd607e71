"""A job that stays pending while Slurm names no limit."""

from types import SimpleNamespace

import pytest

from slurm_gpucheck.slurm.job_start import JobStart
from slurm_gpucheck.slurm.limits import JobBlocked
from slurm_gpucheck.slurm.model import JobRequest, Partition
from tests.support.cluster import release_number


def started_in(*partitions):
    submitted = []
    slurm = SimpleNamespace(
        partitions=lambda: partitions,
        site_config=lambda: SimpleNamespace(number=lambda key: None),
        submit=lambda request: submitted.extend(request.partitions),
        cancel=lambda job_ids: None,
    )
    names = tuple(partition.name for partition in partitions)
    start = JobStart(slurm, JobRequest("test", ("n1",), names, minutes=5, reservation="ours"))
    start.submit()
    return start, submitted


def test_a_partition_that_restricts_accounts_gives_way_to_the_next():
    start, submitted = started_in(Partition("closed", restricts_accounts=True), Partition("open"))
    assert start.try_past_an_unnamed_limit()
    assert not start.try_past_an_unnamed_limit()
    assert submitted == ["closed", "open"]


def test_with_no_other_partition_the_likely_limit_and_its_cure_are_named():
    start, _ = started_in(Partition("closed", restricts_accounts=True))
    with pytest.raises(JobBlocked, match=r"accounts or QOSs that closed allows.*PartitionName=gpucheck"):
        start.try_past_an_unnamed_limit()


@pytest.mark.slurm
def test_slurm_shows_which_partitions_restrict_accounts(make_cluster):
    limits = {"a": "AllowAccounts=x", "b": "DenyAccounts=x"}
    if release_number() < 25:  # 26.05 does not start with a QOS that no slurmdbd knows
        limits |= {"c": "AllowQos=x", "d": "DenyQos=x"}
    settings = limits | {"open": ""}
    conf = "\n".join(f"PartitionName={name} Nodes=n1 {setting}" for name, setting in settings.items())
    cluster = make_cluster(nodes=1, hooks=False, MC_EXTRA_CONF=conf)
    shown = cluster.python("print(*(each.name for each in slurm.partitions() if each.restricts_accounts))")
    assert sorted(shown.split()) == sorted(limits)
