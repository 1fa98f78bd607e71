import json

import pytest

from slurm_gpucheck import api
from tests.support.tool_output import nccl_tests

TWO_NODES = nccl_tests(["a", "b"])
FOOTER = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 50\n"


def in_pieces(host, noise, wrong=0, label=""):
    """A run whose one row has another line after each of its three pieces."""
    text = TWO_NODES[: TWO_NODES.index("   536870912")].replace(" a ", f" {host} ")
    text += f"  1073741824  268435456  float  sum  -1{noise}\n{noise}\n"
    text += f"   9000  60.00  90.00  {wrong}{noise}\n   9100  59.00  88.50  0\n{FOOTER}"
    return "".join(f"{label}{line}\n" for line in text.splitlines())


@pytest.mark.parametrize("label", ["", "0: ", "[1,0]<stdout>:"])
@pytest.mark.parametrize(
    ("host", "noise"),
    [
        ("a", "a:7:7 [0] NCCL INFO 64 Bytes -> Algo 1 proto 2 time 5.5"),
        ("3f2a", "3f2a:7:9 [0] NCCL INFO AllReduce: opCount 4 count 16 datatype 7"),
        ("10-0-0-4", "10-0-0-4:7:9 [0] NCCL INFO Connected all rings"),
        ("a", "\n[2026-01-06 10:00:00] a:7:9 [0] net_ib.cc:9 NCCL WARN 4 ports"),
        ("a", "[1767693600.5] [a:7:0] ucp_context.c:9 UCX WARN 3 unused variables"),
    ],
)
def test_log_lines_inside_a_row_hide_neither_its_figure_nor_its_wrong_values(verdict, host, noise, label):
    assert verdict("nccl-tests", in_pieces(host, noise, label=label)) == ("pass", 90)
    assert verdict("nccl-tests", in_pieces(host, noise, wrong=12, label=label)) == ("fail", None)


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        (
            "bytes N type op time algbw busbw res time algbw busbw res",
            "float sum 9 60 90 2e-07 9 59 88 2e-07",
        ),
        (
            "size count type root time algbw busbw error time algbw busbw error",
            "float 0 9 60 90 N/A 9 59 88 N/A",
        ),
        (
            "size count type redop time algbw busbw error time algbw busbw error",
            "float 9 60 90 0e+00 9 59 88 N/A",
        ),
        (
            "size count type redop root time algbw busbw #wrong i_min time algbw busbw #wrong timestamp",
            "bfloat16 none -1 1.2e+06 60 90 0 8 9 59 88 N/A 2026-01-06 10:00:00",
        ),
    ],
)
def test_each_layout_of_the_table(verdict, heading, row):
    assert verdict("nccl-tests", f"# {heading}\n 4096 1024 {row}\n{FOOTER}") == ("pass", 90)


def test_ranks_that_ran_alone_are_no_pass():
    a, b = nccl_tests(["a", "a"]), nccl_tests(["b", "b"])
    interleaved = "".join(x + y for x, y in zip(a.splitlines(True), b.splitlines(True), strict=True))
    for text in (a + b, interleaved):
        report = api.parse_text("nccl-tests", text)
        assert report.status == "unknown" and "ran alone" in report.reason
    assert api.parse_text("nccl-tests", nccl_tests(["a"])).status == "unknown"
    for text in (a + a, TWO_NODES + TWO_NODES, TWO_NODES + nccl_tests(["c", "d"])):
        assert api.parse_text("nccl-tests", text).status == "pass"


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ("a: Test CUDA failure common.cu:9 'invalid device ordinal'", "unknown"),
        ("a: Test CUDA failure common.cu:9 'out of memory'", "unknown"),
        (
            "a: Test NCCL failure common.cu:9 'invalid usage (run with NCCL_DEBUG=WARN for details)'",
            "unknown",
        ),
        ("Invalid number of GPUs: 64 requested but only 8 were found.", "unknown"),
        (
            "a:1:1 [0] x.cc:4 NCCL WARN Cuda failure 'named symbol not found'\n"
            "b: Test NCCL failure common.cu:9 'unhandled cuda error'",
            "unknown",
        ),
        ("a: Test CUDA failure common.cu:9 'uncorrectable ECC error encountered'", "fail"),
        (
            "a: Test CUDA failure common.cu:9 'out of memory'\n"
            "b: Test CUDA failure common.cu:9 'uncorrectable NVLink error detected during the execution'",
            "fail",
        ),
        ("a: Test NCCL failure common.cu:9 'remote process exited or there was a network error'", "fail"),
        ("a: Test timeout (60s) common.cu:9", "fail"),
    ],
)
def test_a_wrong_command_or_build_is_no_fault_of_the_node(verdict, said, status):
    text = f"# Using devices\n{said}\n .. a pid 4: Test failure common.cu:8\n"
    assert verdict("nccl-tests", text) == (status, None)


@pytest.mark.parametrize(
    ("text", "status", "action"),
    [
        (nccl_tests(["a", "b"], wrong=3), "fail", "inspect"),
        (nccl_tests(["a", "b"], wrong=3) + TWO_NODES, "fail", "inspect"),
        (nccl_tests(["a", "b"], network="Socket"), "warn", "config"),
        (TWO_NODES.rstrip() + " FAILED\n", "fail", "recheck"),
        (TWO_NODES + TWO_NODES[: TWO_NODES.index("# Out of")], "unknown", "none"),
        (TWO_NODES + TWO_NODES[: TWO_NODES.index("# size")], "unknown", "none"),
    ],
)
def test_each_verdict(text, status, action):
    report = api.parse_text("nccl-tests", text)
    assert (report.status, report.action) == (status, action)


@pytest.mark.parametrize(("wrong", "expected"), [(0, ("pass", 90)), (5, ("fail", None))])
def test_its_json_file(verdict, wrong, expected):
    half = {"time": 9, "alg_bw": 60, "bus_bw": 90, "nwrong": wrong}
    document = {
        "config": {"devices": [{"rank": rank, "pid": 7, "hostname": f"n{rank}"} for rank in (0, 1)]},
        "results": [{"size": 4096, "out_of_place": half, "in_place": half}],
        "out_of_bounds": {"count": wrong},
    }
    assert verdict("nccl-tests", json.dumps(document)) == expected
