import json
import os
import sys

import pytest

from slurm_gpucheck import api
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.tools import dcgm
from tests.support import tool_output

RULE = f"+{'-' * 27}+{'-' * 48}+"
NOT_IDLE = "The memory copy utilization for the GPU: 1 is greater than 10%."


def as_json(release, status, number=None, severity=None, said="an error"):
    document = json.loads(tool_output.dcgm(release, status, severity, said))
    test = next(iter(document.values()))["test_categories"][0]["tests"][0]
    warnings = test["results"][1]["warnings"]
    if number:
        warnings[0]["error_id"] = number
    if release == 4:
        test["test_summary"] = {"status": status, "warnings": warnings}
    return json.dumps(document)


def table(*rows):
    lines = [RULE, f"| {'Diagnostic':26}| {'Result':47}|", RULE.replace("-", "=")]
    lines.append(f"+-----  Hardware  {'-' * 10}+{'-' * 48}+")
    for name, text in rows:
        for at in range(0, len(text), 45):
            lines.append(f"| {'' if at else name:26}| {text[at : at + 45]:47}|")
    return "\n".join([*lines, RULE, ""])


def as_table(release, said):
    """GPU 1 fails, and GPU 0 passes."""
    if release == 3:
        return table(("GPU Memory", "Pass - GPU: 0"), ("", "Fail - GPU: 1"), ("Warning", f"GPU 1 {said}"))
    return table(("memory", "Fail"), ("", "GPU0: Pass"), ("", "GPU1: Fail"), ("Warning: GPU1", said))


@pytest.mark.parametrize("release", [3, 4])
@pytest.mark.parametrize(
    ("result", "status", "action"),
    [
        *((("Fail", number, 1), "fail", "inspect") for number in (42, 43, 46)),
        (("Fail", 51, 1), "fail", "reset"),
        (("Fail", 108, 1), "fail", "recheck"),
        (("Fail", 112, 5), "fail", "recheck"),
        (("Fail", 80, 6), "fail", "rma"),
        (("Fail", 999, 6), "fail", "reset"),
        (("Fail", 38, 2, "Replays met or exceeded the threshold"), "fail", "inspect"),
        (("Fail", 38, 2, NOT_IDLE), "unknown", "none"),
        *((("Fail", number, 4), "unknown", "none") for number in (22, 44, 47, 67, 73, 90, 124)),
        (("Fail", 29, 5), "warn", "config"),
        (("Fail",), "fail", "inspect"),
        (("Pass", 56, 4), "unknown", "none"),
        (("Pass", 4, 2), "fail", "inspect"),
        (("Warn", 42, 1), "warn", "none"),
        (("Skip", 55, 5), "pass", "none"),
        (("Exploded",), "unknown", "none"),
    ],
)
def test_an_error_is_judged_by_its_id(release, result, status, action):
    report = api.parse_text("dcgm", as_json(release, *result))
    assert (report.status, report.action) == (status, action)
    assert [finding.device for finding in report.failures] == (["GPU1"] if status == "fail" else [])


def test_its_own_trouble_hides_no_other_failure():
    both = as_json(4, "Fail", 38, 2, NOT_IDLE) + "\n" + as_json(4, "Fail", 58, 2)
    assert api.parse_text("dcgm", both).status == "fail"


@pytest.mark.parametrize("release", [3, 4])
@pytest.mark.parametrize(
    ("said", "status", "action"),
    [
        ("had some uncorrectable memory errors and row remapping failed.", "fail", "rma"),
        ("There were thermal violations totaling 4.0 seconds", "fail", "inspect"),
        ("Persistence mode for GPU 1 is disabled.", "warn", "config"),
        ("The test has ended before it started: Cannot open library libcuda.so", "unknown", "none"),
        (NOT_IDLE, "unknown", "none"),
    ],
)
def test_a_table_is_judged_by_its_messages(release, said, status, action):
    report = api.parse_text("dcgm", as_table(release, said))
    assert (report.status, report.action, report.lead.device) == (status, action, "GPU1")
    assert report.lead.evidence[0].endswith(said)


def test_a_table_passes_only_if_it_is_whole(verdict):
    good = table(
        ("DCGM Version", "3.3.9"), ("Inforom", "Pass"), ("PCIe", "Pass - All"), ("Info", "Fail over")
    )
    assert verdict("dcgm", good) == ("pass", None)
    assert verdict("dcgm", good.replace("Pass - All", "Fail - All")) == ("fail", None)
    assert verdict("dcgm", good.replace("Pass - All", "Fail - GPU 2")) == ("fail", None)
    assert verdict("dcgm", good.replace("Pass - All", "F@il - All")) == ("unknown", None)
    assert verdict("dcgm", good.replace("| PCIe", "PCIe")) == ("unknown", None)
    assert {verdict("dcgm", good[:end])[0] for end in range(len(good) - 1)} == {"unknown"}
    assert verdict("dcgm", good + "Error: Unable to complete diagnostic.\n") == ("unknown", None)


def test_skipped_tests_prove_nothing(verdict):
    software, skipped = ("software", "Pass"), ("pcie", "Skip")
    assert verdict("dcgm", table(skipped)) == ("unknown", None)
    assert verdict("dcgm", table(software, skipped)) == ("warn", None)
    assert verdict("dcgm", table(software, skipped, ("memory", "Pass"))) == ("pass", None)
    assert verdict("dcgm", table(software)) == ("pass", None)


# Simulated: a host with GPUs 0 to 7. `diag` fails the last GPU that it is given, or hangs until SIGTERM.
DCGMI = """#!{python}
import json, os, pathlib, signal, sys, time
folder, mode = pathlib.Path(sys.argv[0]).parent, os.environ["DCGMI_MODE"]
if sys.argv[1] == "discovery":
    if mode == "no engine":
        sys.exit("Error: unable to establish a connection to the specified host: localhost")
    for n in range(8):
        print(f"| {{n}}      | Name: H100 |\\n|        | PCI Bus ID: 00000000:{{n}}A:00.0 |")
        print(f"|        | Device UUID: GPU-ab-{{n}} |\\n+--------+---+")
    sys.exit()
signal.signal(signal.SIGTERM, lambda *_: sys.exit((folder / "stopped").touch()))
(folder / "tested").write_text(sys.argv[-1])
if mode == "hang":
    time.sleep(600)
results = [{{"entity_id": 1 if mode == "no engine" else int(sys.argv[-1][-1]), "status": "Fail"}}]
category = {{"tests": [{{"name": "pcie", "results": results}}]}}
print(json.dumps({{"DCGM Diagnostic": {{"test_categories": [category]}}}}))
"""
OF_A_JOB = [Gpu(0, "0000:4a:00.0", uuid="GPU-ab-4"), Gpu(1, "0000:5a:00.0", uuid="GPU-ab-5", serial="55")]


@pytest.fixture
def dcgmi(tmp_path, monkeypatch):
    (tmp_path / "dcgmi").write_text(DCGMI.format(python=sys.executable))
    (tmp_path / "dcgmi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DCGMI_MODE", "")
    return tmp_path


@pytest.mark.parametrize(
    ("mode", "gpus", "tested"),
    [
        ("", OF_A_JOB, "4,5"),
        ("", [gpu._replace(uuid=None) for gpu in OF_A_JOB], "4,5"),
        ("no engine", OF_A_JOB, "GPU-ab-4,GPU-ab-5"),
    ],
)
def test_only_a_jobs_own_gpus_are_loaded_and_blamed(dcgmi, monkeypatch, mode, gpus, tested):
    monkeypatch.setenv("DCGMI_MODE", mode)
    (finding,), _ = dcgm.run(1, gpus)
    assert (dcgmi / "tested").read_text() == tested
    assert (finding.status, finding.device, finding.serial) == ("fail", "0000:5a:00.0", "55")
    assert finding.message.startswith("GPU1 DCGM pcie")


def test_nothing_runs_if_dcgm_does_not_list_a_gpu(dcgmi):
    (finding,), _ = dcgm.run(1, [*OF_A_JOB, Gpu(2, "0000:ff:00.0", uuid="GPU-ab-44")])
    assert finding.status == "unknown" and "0000:ff:00.0" in finding.message
    assert not (dcgmi / "tested").exists()


def test_at_its_deadline_dcgmi_is_asked_to_stop_the_test(dcgmi, monkeypatch):
    monkeypatch.setenv("DCGMI_MODE", "hang")
    monkeypatch.setitem(dcgm.TIME_LIMITS, 1, 3)
    (finding,), _ = dcgm.run(1, OF_A_JOB)
    assert finding.status == "unknown" and (dcgmi / "stopped").exists()
