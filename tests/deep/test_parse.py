import importlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpucheck.cli.parse import TOOLS
from slurm_gpucheck.model.results import Report
from tests.support import tool_output

# Read off each file by eye: its status, and its first figure.
SAMPLES = {
    "nccl-tests/2.13-allreduce-2node-a100.txt": ("pass", 182.80),
    "nccl-tests/2.13-allreduce-8xa100.txt": ("pass", 231.72),
    "nccl-tests/2.19.6-allreduce-one-rank-h100.txt": ("unknown", 0),
    "nccl-tests/fail-mpirun-slots.txt": ("unknown", None),
    "nccl-tests/old-allgather-8xa100.txt": ("pass", 223.39),
    "nccl-tests/old-allreduce-8xa100.txt": ("pass", 235.26),
    "dcgm/4.2.3-r1-fail-config.json": ("warn", None),
    "dcgm/4.2.3-r2-fail-config-skips.json": ("warn", None),
    "neper/tcp_rr-client.txt": ("pass", 54087.97),
    "neper/tcp_stream-oneway-client.txt": ("pass", 16.925),
    "neper/tcp_stream-rw-client.txt": ("pass", 7.523),
    "neper/tcp_stream-rw-server.txt": ("pass", 7.523),
    "iperf3/client.json": ("pass", 11.422),
    "iperf3/refused.json": ("unknown", None),
    "perftest/ib_write_bw-ib-loopback.txt": ("pass", 201.8),
    "fio/fio-randread.json": ("pass", 0.076279),
    "fio/fio-write.json": ("pass", 2.7962),
    "mdtest/4.1dev-rate-and-time.txt": ("pass", 26245.986),
}
GOOD = {
    "nccl-tests": tool_output.nccl_tests(["a", "b"]),
    "perftest": tool_output.perftest(390),
    "mdtest": tool_output.mdtest(5000),
    "dcgm": tool_output.dcgm(4, "Pass"),
}


def judged(tool, text):
    adapter = importlib.import_module(f"slurm_gpucheck.tools.{tool.replace('-', '_')}")
    return Report("", *map(tuple, adapter.judge(text)), deep=True)


@pytest.mark.samples
@pytest.mark.parametrize("name", SAMPLES)
def test_a_real_sample_is_read_whole_or_not_at_all(samples, name):
    tool, text = name.partition("/")[0], (samples / name).read_text()
    whole = judged(tool, text)
    figure = whole.measurements[0].value if whole.measurements else None
    status, expected = SAMPLES[name]
    assert (whole.status, figure) == (status, expected and pytest.approx(expected, rel=1e-3))
    for end in range(0, len(text), 7):
        cut = judged(tool, text[:end])
        assert cut.status == "unknown" or (cut.status, cut.measurements) == (
            whole.status,
            whole.measurements,
        ), end
    assert {judged(other, text).status for other in TOOLS if other != tool} == {"unknown"}


@pytest.mark.parametrize(
    ("tool", "text", "status", "action"),
    [
        *((tool, text, "pass", "none") for tool, text in GOOD.items()),
        ("nccl-tests", tool_output.nccl_tests(["a", "b"], wrong=3), "fail", "inspect"),
        ("nccl-tests", tool_output.nccl_tests(["a", "b"], network="Socket"), "warn", "config"),
        ("nccl-tests", GOOD["nccl-tests"] + "b: Test NCCL failure common.cu:9\n", "fail", "recheck"),
        ("perftest", tool_output.perftest(0), "fail", "recheck"),
        ("perftest", "Completion with error at client\n", "fail", "recheck"),
        ("mdtest", "ERROR: open64() failed\n" + GOOD["mdtest"], "fail", "recheck"),
        ("fio", '{"fio version": "3", "jobs": [{"error": 28}]}', "fail", "recheck"),
        *(
            ("dcgm", tool_output.dcgm(release, *result), status, action)
            for release in (3, 4)
            for result, status, action in [
                (("Fail", 2), "fail", "inspect"),
                (("Fail", 6), "fail", "reset"),
                (("Fail", 1), "warn", "none"),
                (("Fail",), "fail", "inspect"),
                (("Fail", 2, "Persistence mode for GPU 1 is disabled"), "warn", "config"),
                (("Exploded",), "unknown", "none"),
            ]
        ),
    ],
)
def test_each_verdict(tool, text, status, action):
    report = judged(tool, text)
    assert (report.status, report.action) == (status, action)


@given(st.sampled_from(TOOLS), st.text() | st.recursive(st.integers(), st.lists).map(json.dumps))
def test_foreign_text_never_passes(tool, text):
    assert judged(tool, text).status != "pass"


@given(st.sampled_from(list(GOOD)), st.integers(0, 700), st.text(max_size=3))
def test_damage_gives_a_verdict_and_no_crash(tool, at, junk):
    assert judged(tool, GOOD[tool][:at] + junk + GOOD[tool][at + 2 :]).findings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_command_reads_a_file_as_people_save_it(make_node, tmp_path, encoding):
    (file := tmp_path / "saved").write_text(GOOD["nccl-tests"], encoding, newline="\r\n")
    done = make_node("cpu").gpucheck("parse", "NCCL-Tests", file, "--json")
    assert done.returncode == 0 and json.loads(done.stdout)["measurements"][0]["value"] == 200
