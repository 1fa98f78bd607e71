import json
import shutil
import subprocess

import pytest

from slurm_gpucheck import api

needs_fio = pytest.mark.skipif(not shutil.which("fio"), reason="needs fio")
FORMATS = [
    ["--output-format=normal"],
    ["--output-format=json"],
    ["--minimal"],
    ["--minimal", "--terse-version=5"],
]


def fio(folder, *options):
    command = ["fio", "--filename=data", "--size=1m", "--bs=64k", "--verify_state_save=0", *options]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=False).stdout


def report(*jobs):
    """Each job is a group, an error and GB/s."""
    entries = [
        {"jobname": "a", "groupid": group, "error": error, "read": {"bw_bytes": rate * 1e9, "iops": 9}}
        for group, error, rate in jobs
    ]
    return json.dumps({"fio version": "fio-3.33", "jobs": entries}, indent=1) + "\n"


def bandwidths(text):
    return [each.value for each in api.parse_text("fio", text).measurements if each.name == "read_bandwidth"]


@needs_fio
def test_each_form_of_one_real_run_gives_the_same_figures(tmp_path):
    options = ["--rw=rw", "--name=a", "--numjobs=2", "--name=b", "--stonewall"]
    output = fio(tmp_path, "--output-format=normal,json,terse", *options)
    start, end = output.index("{\n"), output.index("\n}\n") + 3
    others = (output[:start] + output[end:]).splitlines(keepends=True)
    terse = "".join(line for line in others if line.startswith("3;"))
    normal = "".join(line for line in others if not line.startswith("3;"))
    exact = api.parse_text("fio", output[start:end]).measurements
    assert len(bandwidths(output)) == 2
    for text in (terse, normal):
        found = api.parse_text("fio", text).measurements
        assert [(m.name, m.device) for m in found] == [(m.name, m.device) for m in exact]
        assert [m.value for m in found if m.unit != "us"] == pytest.approx(
            [m.value for m in exact if m.unit != "us"], rel=0.1
        )
        assert [m.value for m in found if m.unit == "us"] == pytest.approx(
            [m.value for m in exact if m.unit == "us"], rel=0.02, abs=1
        )
    assert api.parse_text("fio", normal[: normal.index("Run status")]).status == "unknown"


@needs_fio
@pytest.mark.parametrize("form", FORMATS, ids=" ".join)
def test_a_real_read_of_wrong_data_fails_in_each_form(tmp_path, verdict, form):
    assert verdict("fio", fio(tmp_path, *form, "--name=a"))[0] == "pass"
    assert verdict("fio", fio(tmp_path, *form, "--name=a", "--verify=crc32c")) == ("fail", None)


def test_jobs_of_a_group_add_up_and_groups_do_not():
    assert bandwidths(report((0, 0, 1), (0, 0, 2))) == [3]
    assert bandwidths(report((0, 0, 1), (1, 0, 2))) == [1, 2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (report((0, 0, 9)) + report((0, 0, 2)), ("pass", 2)),
        (report((0, 0, 9)) + report((0, 5, 2)), ("fail", None)),
        (report((0, 0, 9)) + report((0, 0, 2))[:-9], ("unknown", None)),
        ("note: a warning\n" + report((0, 0, 2)), ("pass", 2)),
        ("fio: terminating on signal 15\n" + report((0, 0, 2)), ("unknown", None)),
        ("fio: io_u error\nfio: first I/O failed\nfio: pid=9, err=5/file:io_u.c:9\n", ("fail", None)),
        (report((0, 28, 2)), ("fail", None)),
        (report((0, 22, 2)), ("unknown", None)),
        (report((0, 22, 2), (0, 5, 2)), ("fail", None)),
        (report((0, 0, 2)).replace('"bw_bytes": 2000000000.0', '"bw": 1000000'), ("pass", 1.024)),
        ("fio: pid=0, err=116/file:filesetup.c:9, func=open, error=Stale file handle\n", ("fail", None)),
        (
            "a: (groupid=0, jobs=1): err= 0: pid=9\n"
            "  read : io=1024.0MB, bw=100000KB/s, iops=25000, runt= 10485msec\n"
            "Run status group 0 (all jobs):\n",
            ("pass", 0.1024),
        ),
    ],
)
def test_each_verdict(verdict, text, expected):
    assert verdict("fio", text) == expected
