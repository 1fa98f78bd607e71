"""rvs's output: text written from its source, and the excerpts in AMD's guide."""

import pytest

from slurm_gpucheck import api
from tests.support.tool_output import rvs

FAST, SLOW = "GFLOPS 650000 Target GFLOPS: 581000 met: TRUE", "GFLOPS 300000 Target GFLOPS: 581000 met: FALSE"
BEGUN = "Start of GPU ramp up"


def logged(*messages):
    return "".join(f"[RESULT] [  17.5     ] {message}\n" for message in messages)


def test_a_pass_counts_its_gpus_and_has_a_figure_for_each():
    report = api.parse_text("rvs", rvs({28851: [BEGUN, FAST], 1590: [BEGUN, FAST]}))
    assert (report.status, report.findings[0].message) == ("pass", "1 action of rvs passed on 2 GPUs")
    assert [(m.device, m.value) for m in report.measurements] == [("GPU 28851", 650000), ("GPU 1590", 650000)]


@pytest.mark.parametrize(
    ("lines", "status", "words"),
    [
        ([BEGUN, SLOW], "fail", "reached 300,000 GFLOP/s, target 581,000"),
        ([BEGUN, SLOW, BEGUN, FAST], "fail", "reached 300,000"),
        ([BEGUN, "self-check error 0.0000312", FAST], "fail", "wrong product"),
        (["pass: FALSE"], "fail", "did not pass"),
        ([BEGUN, "GFLOPS 650000"], "unknown", "has no verdict"),
        ([BEGUN, FAST, BEGUN], "unknown", "has no verdict"),
        ([BEGUN, "GFLOPS 0 Target GFLOPS: 0 met: TRUE"], "unknown", "has no verdict"),
    ],
)
def test_one_gpu_is_named_among_good_ones(lines, status, words):
    (finding,) = api.parse_text("rvs", rvs({1: [BEGUN, FAST], 1590: lines})).findings
    assert (finding.status, finding.device) == (status, "GPU 1590") and words in finding.message


BABEL = logged("Action name :b", "Module name :babel", "[b] [GPU:: 42583] Starting the Babel test")
MEMORY = ["[a] mem Test 2: Each Memory location is filled with its own address", "[a] mem Test 2 : PASS"]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (logged("[a] gst 28851 Gflops 9100.5 Target stress : 9000.000000 met :TRUE"), "pass"),
        (logged("[a] gst 28851 Gflops 8100.5 Target stress : 9000.000000 met :FALSE"), "fail"),
        (BABEL, "unknown"),
        (BABEL + "42583       Triad       6031416.066    6031416.066    5879289.313\n", "pass"),
        (logged(*MEMORY), "pass"),
        (rvs({1: [BEGUN, FAST]}) + logged("Action name :next", "Module name :mem"), "unknown"),
        (logged(*MEMORY, MEMORY[0]), "unknown"),
        (logged(*MEMORY) + "[INFO  ] [17.6] [a] mem Number of errors :3\n", "fail"),
        ("[ERROR ] [17.6] Validation failed on a[]. Average error 0.3\n", "fail"),
        ("| pcie_h2d   | PEBB     | \x1b[32mPASS    \x1b[0m  |\n", "pass"),
        ("| properties   | GPUP     | PASS      |\n", "unknown"),
        (rvs({1: [BEGUN, FAST]}) + "| pcie_h2d   | PEBB     | FAIL      |\n", "unknown"),
        (rvs({1: [BEGUN, FAST]}) + logged("Action name :next", "Module name :gst"), "unknown"),
        (rvs({1: [BEGUN, FAST]}) + "RVS-ERROR [gst] [next] invalid 'duration' key value\n", "unknown"),
        (rvs({1: [BEGUN, SLOW]}) + "RVS-ERROR [gst] [a] Action failed to run successfully.\n", "fail"),
    ],
)
def test_other_modules_and_releases(text, status):
    assert api.parse_text("rvs", text).status == status


@pytest.mark.samples
def test_the_excerpts_of_amds_guide(samples):
    folder = samples.parent / "field-data/amd"
    report = api.parse("rvs", folder / "rvs-gst-excerpt.txt")
    assert (report.status, report.measurements[0].value) == ("pass", 1687129)
    assert "only lists the GPUs" in api.parse("rvs", folder / "rvs-g.txt").findings[0].message
