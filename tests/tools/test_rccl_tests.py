"""What rccl-tests' output has that nccl-tests' has not."""

import pytest

from slurm_gpucheck import api
from slurm_gpucheck.tools import nccl_tests

HEAD = """rccl-tests: Version develop:1234567
# Using devices
#   Rank  0 Pid   4100 on      node1 device  0 [0000:05:00.0] AMD Instinct MI300X
#   Rank  1 Pid   4100 on      node1 device  1 [0000:26:00.0] AMD Instinct MI300X
"""
TABLE = """# size count type redop root time algbw busbw #wrong time algbw busbw #wrong
  1073741824 268435456 float sum -1 6200 173.18 303.07 0 6000 178.96 313.17 {wrong}
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 308.12
"""


def test_its_figure_is_the_in_place_one(verdict):
    text = HEAD + TABLE.format(wrong=0)
    assert verdict("rccl-tests", text) == ("pass", 313.17)
    assert verdict("nccl-tests", text) == ("pass", 303.07)
    assert nccl_tests.judge_either(text).measurements[0].value == 313.17


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (TABLE.format(wrong=4), "fail"),
        ("node1: Test HIP failure common.cu.cpp:400 'uncorrectable ECC error encountered'\n", "fail"),
        ("node1: Test HIP failure common.cu.cpp:1147 'no ROCm-capable device is detected'\n", "unknown"),
        (
            "[ERROR] The number of requested GPUs (8) is greater than the number of GPUs available (4)",
            "unknown",
        ),
    ],
)
def test_only_the_nodes_trouble_fails_it(verdict, rest, status):
    assert verdict("rccl-tests", HEAD + rest) == (status, None)


@pytest.mark.samples
def test_the_excerpt_of_amds_guide(samples):
    report = api.parse("rccl-tests", samples.parent / "field-data/amd/rccl-allreduce-mi350x-excerpt.txt")
    assert (report.status, report.measurements[0].value) == ("pass", 367.51)
