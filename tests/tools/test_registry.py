import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import slurm_gpucheck
from slurm_gpucheck import api
from slurm_gpucheck.model.errors import GpucheckError
from tests.support import tool_output

GOOD = {
    "nccl-tests": tool_output.nccl_tests(["a", "b"]),
    "perftest": tool_output.perftest(390),
    "mdtest": tool_output.mdtest(5000),
    "dcgm": json.dumps(json.loads(tool_output.dcgm(4, "Pass")), indent=1) + "\n",
}
LABELS = [
    "0: ",
    " 12: ",
    "[1,0]<stdout>:",
    "[prterun-n1-77@1,0]<stdout>: ",
    "Tue Jan  6 10:00:00 2026[1,0]<stdout>:",
    "[0] ",
    "gpu-07: ",
    "2026-01-06T10:00:00.123Z ",
    "\x1b[32m",
]


def documented_adapter():
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
    return re.search(r"## Add an outside tool.*?```python\n(.*?)```", page, re.DOTALL)[1]


def gpucheck(folder, *arguments, text=""):
    """Runs the command with a folder first on Python's path."""
    command = [sys.executable, "-c", "from slurm_gpucheck.cli import main; exit(main())", *arguments]
    return subprocess.run(command, cwd=folder, input=text, capture_output=True, text=True, check=False)


def test_the_documented_adapter_is_one_module_with_no_other_edit(tmp_path):
    package = shutil.copytree(Path(slurm_gpucheck.__file__).parent, tmp_path / "slurm_gpucheck")
    (package / "tools" / "stream.py").write_text(documented_adapter())
    output = "Triad:  210000.5  0.1\nSolution Validates\n"
    report = json.loads(gpucheck(tmp_path, "parse", "stream", "-", "--json", text=output).stdout)
    assert (report["status"], report["findings"][0]["check"]) == ("pass", "host-memory")
    assert report["measurements"][0]["value"] == pytest.approx(210.0005)
    assert "stream" in gpucheck(tmp_path, "parse", "--help").stdout


def test_a_site_adds_an_adapter_by_entry_point_and_a_broken_one_is_named(tmp_path):
    (tmp_path / "site_tools.py").write_text(documented_adapter())
    (metadata := tmp_path / "site_tools-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: site-tools\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[slurm_gpucheck.tools]\nstream = site_tools\nhpl = absent\n")
    assert gpucheck(tmp_path, "parse", "stream", "-", text="Failed Validation").returncode == 2
    broken = gpucheck(tmp_path, "parse", "hpl", "-")
    assert broken.returncode == 3 and "No module named 'absent'" in broken.stderr


def test_a_name_that_nothing_implements_is_an_error():
    with pytest.raises(GpucheckError, match="did you mean 'iperf3'"):
        api.parse_text("iperf", GOOD["perftest"])


@pytest.mark.parametrize("label", LABELS)
@pytest.mark.parametrize("tool", GOOD)
def test_labels_and_line_ends_change_nothing(tool, label):
    labelled = "".join(f"{label}{line} \r\n" for line in GOOD[tool].splitlines())
    assert api.parse_text(tool, labelled) == api.parse_text(tool, GOOD[tool])
    assert api.parse_text(tool, labelled.replace(" ", "\N{NO-BREAK SPACE}")).status == "pass"


def test_tasks_that_wrote_at_once_are_read_one_by_one(verdict):
    pairs = zip(tool_output.perftest(390).splitlines(), tool_output.perftest(90).splitlines(), strict=True)
    assert verdict("perftest", "".join(f"0: {fast}\n1: {slow}\n" for fast, slow in pairs)) == ("pass", 90)


def test_a_host_on_which_the_tool_could_not_run_is_not_lost_among_others(verdict):
    good = "".join(f"n1: {line}\n" for line in GOOD["dcgm"].splitlines())
    assert verdict("dcgm", good + "n2: Error: unable to establish a connection\n") == ("unknown", None)


@given(st.sampled_from(api.tool_names()), st.text() | st.recursive(st.integers(), st.lists).map(json.dumps))
def test_foreign_text_is_unknown(tool, text):
    assert api.parse_text(tool, text).status == "unknown"


@given(st.sampled_from(list(GOOD)), st.integers(0, 700), st.text(max_size=3))
def test_damage_gives_a_verdict_and_no_crash(tool, at, junk):
    assert api.parse_text(tool, GOOD[tool][:at] + junk + GOOD[tool][at + 2 :]).findings


def test_the_command_reads_a_file_as_people_save_it(tmp_path):
    (tmp_path / "saved").write_text(GOOD["nccl-tests"], "utf-8-sig", newline="\r\n")
    done = gpucheck(tmp_path, "parse", "NCCL-Tests", "saved", "--json")
    assert done.returncode == 0 and json.loads(done.stdout)["measurements"][0]["value"] == 200


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_utf_16_is_named_as_the_cause(tmp_path, encoding):
    (tmp_path / "saved").write_text(GOOD["nccl-tests"], encoding)
    report = api.parse("nccl-tests", tmp_path / "saved")
    assert report.status == "unknown" and report.findings[0].message.endswith("UTF-16 text; save it as UTF-8")
