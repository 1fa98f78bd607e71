"""sinfo's host lists expand as the library expands them."""

import random

import pytest

from slurm_gpucheck.slurm.commands.node_list import names_in
from slurm_gpucheck.system.hostlist import expand, fold


@pytest.mark.parametrize(
    "hosts",
    ["", "n1", "n[8-11],a,x[098-101,7]", "r[1-2]n[01-02,10]", "n[1-2]-ib,10.0.0.[1-3]", "n[0,00]"],
)
def test_each_form(hosts):
    assert sorted(names_in(hosts)) == sorted(expand(hosts))


def test_any_set_of_names_comes_back():
    chance = random.Random(1)
    forms = ("n{}", "gpu-{:03}", "r{}n{:02}", "a{}-ib")
    for _ in range(100):
        numbers = [(chance.randrange(15), chance.randrange(12)) for _ in range(40)]
        names = {chance.choice(forms).format(*pair) for pair in numbers}
        assert sorted(names_in(fold(names))) == sorted(names)
