import pytest

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system.hostlist import expand


@pytest.mark.parametrize(
    "hosts",
    ["n[1-1000000000]", "r[1-400]n[1-400]", ",".join(f"rack{n}-[1-99999]" for n in range(50))],
    ids=["one range", "a product", "many patterns"],
)
def test_too_many_hosts_are_refused_before_they_are_expanded(hosts):
    with pytest.raises(GpucheckError, match="more than 100,000 hosts"):
        expand(hosts)


def test_a_list_within_the_limit_is_expanded():
    assert expand("a[1-2,10],b,r[1-2]n1") == ["a1", "a2", "a10", "b", "r1n1", "r2n1"]
