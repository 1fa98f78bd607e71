"""The burn-in report and the RMA bundle. GPUs and nvidia-bug-report.sh are simulated."""

import json
import re

import pytest

from slurm_gpucheck import api
from slurm_gpucheck.config.profiles import Floors
from slurm_gpucheck.deep.gpu.speed import SpeedJudge
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.results import Action, Finding, GpuIdentity, Measurement, Report, Status
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.review.bug_report import without_users
from tests.review.hostile import HOSTILE
from tests.review.test_commands import GPU1, SERIAL1, SUITE, bundled

CARD = GpuIdentity("0000:2a:00.0", "S1", model="H100")
PASSED = Finding("memory", Status.PASS, "held")
SLOW = Finding("memory", Status.FAIL, HOSTILE, Action.INSPECT, CARD.address)


def burn_in(history, node, *speeds):
    history.add(Event(100, node, Kind.DRAINED, check="burn-in"))
    for time, speed in enumerate(speeds, 101):
        figure = Measurement("memory_bandwidth", speed, "GB/s", CARD.address, "memory", 2500)
        report = Report(node, (PASSED if speed >= 2500 else SLOW,), (figure,), (CARD,))
        history.add_report(report, time, "sweeper")


def test_only_a_finished_burn_in_of_the_same_cards_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCHECK_STATE_DIR", str(tmp_path))
    history = History()
    for node in ("signed", "running", "stopped", "swapped"):
        burn_in(history, node, 3000, 2900, 3100)
    burn_in(history, "failed", 3000, 1200)
    history.add(Event(103, "signed", Kind.BURNT_IN), Event(103, "swapped", Kind.BURNT_IN))
    history.add(*(Event(110, node, Kind.RELEASED, actor="root") for node in ("signed", "stopped", "failed")))
    history.add_report(Report("signed", (SLOW,)), 200, "sweeper")
    history.see_gpus("swapped", [CARD._replace(serial="S2")], 200)
    result = api.acceptance("signed,running,stopped,swapped,failed,never", tmp_path / "page.html")
    nodes = {node["node"]: node for node in json.loads(json.dumps(result.to_json()))["nodes"]}
    verdicts = {name: node["status"] for name, node in nodes.items() if node["status"] != "unknown"}
    assert (verdicts, result.status) == ({"signed": "pass", "failed": "fail"}, "fail")
    assert [name for name, node in nodes.items() if node["sign_off"]] == ["signed"]
    keys = ("serial", "value", "floor", "met", "highest")
    assert [nodes["signed"]["figures"][0][key] for key in keys] == ["S1", 2900, 2500, True, 3100]
    assert [nodes["failed"]["figures"][0][key] for key in keys] == ["S1", 1200, 2500, False, 3000]
    assert nodes["swapped"]["figures"][0]["serial"] is None
    page = result.path.read_text()
    assert page.count("MISSED") == 1 and "<img" not in page and "serial S1" in page
    assert api.acceptance("signed,running", tmp_path / "other.html").status == "unknown"


@pytest.mark.parametrize("excuse", ["", "another NUMA node"])
@pytest.mark.parametrize("speed", [40, 52, 70, 89, 91, 100])
def test_a_figure_misses_its_floor_exactly_when_it_fails(speed, excuse):
    gpus = [Gpu(number=number, address=f"a{number}", name="X") for number in range(3)]
    judge = SpeedJudge(Floors({"hbm_gbytes": 55}, "floors"), 10)
    verdicts = list(
        judge.judge("hbm", "GB/s", list(zip(gpus, (speed, 100, 100), strict=True)), "hbm_gbytes", excuse)
    )
    missed = [each.device for each in verdicts if isinstance(each, Measurement) and each.value < each.floor]
    assert missed == [each.device for each in verdicts if getattr(each, "status", None) is Status.FAIL]


def test_users_leave_the_bug_report():
    private = """\
        Process ID                        : 4711
            Type                          : C
            Name                          : alice train.py
|    0   N/A  N/A      4711      C   alice-train      400MiB |
[  12.5] CPU: 3 PID: 4711 Comm: alice Tainted: P
[  12.6] alice[4711]: segfault at 0
[  12.7] NVRM: Xid (PCI:0000:2a:00): 79, pid=7, name=alice, GPU has fallen off the bus.
open /home/alice/data
"""
    hardware = "    Product Name                          : NVIDIA H100\n"
    cleaned = without_users(private + hardware)
    assert "alice" not in cleaned and hardware in cleaned and "GPU has fallen off" in cleaned


@pytest.mark.slurm
def test_a_real_burn_in_is_reported_and_a_fault_is_bundled(make_cluster, simulated_cuda):
    cluster = make_cluster(config=SUITE)
    script = 'echo "$1 on $SLURMD_NODENAME, in /home/alice" | gzip > nvidia-bug-report.log.gz'
    path = cluster.programs(**{"nvidia-bug-report.sh": script})["PATH"]
    cluster.command.write_text(cluster.command.read_text().replace("exec ", f'export PATH="{path}"\nexec '))
    cluster.env |= simulated_cuda
    for name, machine in cluster.machines.items():
        machine.change(files={"sys/class/dmi/id/chassis_serial": f"CH-{name}"})
    cluster.machines["n1"].log("NVRM: Xid (PCI:0000:2a:00): 79, pid=7, name=x, GPU has fallen off the bus.")
    cluster.health_check("n1")
    cluster.gpucheck("burn-in", "n2", "--passes=1", "--duration=1", "--sign-off")
    cluster.gpucheck("sweep", "--once")
    [node] = json.loads(cluster.gpucheck("acceptance", "--json").stdout)["nodes"]
    assert (node["node"], node["status"], node["chassis_serial"]) == ("n2", "pass", "CH-n2")
    assert {figure["serial"] for figure in node["figures"] if figure["met"]} >= {SERIAL1}

    files, _ = bundled(cluster, "n1")
    print(files["summary.txt"])
    problem = files["summary.txt"].partition("\n\n")[0]
    assert problem.startswith("Problem with node n1, chassis serial CH-n1")
    assert "Xid 79" in problem and f"at {GPU1}, serial {SERIAL1}" in problem
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [+-]\d{4} NVRM: Xid.*\n", files["kernel.log"])
    assert files["nvidia-bug-report.log"] == "--safe-mode on n1, in /home/(removed)\n"
    assert "No failed check" in bundled(cluster, "n2")[0]["summary.txt"]
