"""Nodes that look healthy but can run no job, and readings that look like faults but are none."""

import json
import subprocess
import time

import pytest

from slurm_gpucheck.system.child import Child
from slurm_gpucheck.vendors.slow_start import is_stuck

PCI, GPU1 = "sys/bus/pci/devices", "0000:2a:00.0"
JOB = {"SLURM_JOB_ID": "51", "SLURM_JOB_GPUS": "0,1"}
NO_SLURM = '[slurm]\nbin_dir = "/nowhere"\n'
CUDA = """
int cuInit(unsigned flags) {{ close(creat("{mark}", 0600)); return {error}; }}
int cuDeviceGetCount(int *count) {{ *count = 2; return 0; }}
"""


def verdicts(report):
    return [(f["check"], f["status"]) for f in report["findings"]]


def with_library(node, name, source=""):
    """The environment in which that library is found first. With no source, it is an empty file."""
    (folder := node.folder / "shadow").mkdir(exist_ok=True)
    (folder / name).write_bytes(b"")
    if source:
        command = ["cc", "-w", "-shared", "-fPIC", "-xc", "-o", folder / name, "-"]
        subprocess.run(command, input=source, text=True, check=True)
    return {"LD_LIBRARY_PATH": f"{folder}:{node.library}"}


def run_job_50(node, gpu):
    node.node.process(3000, "slurmd")
    node.node.process(3001, "slurmstepd: [50.0]")
    node.start_process(gpu, 4100, "python", cgroup="/system.slice/slurmstepd.scope/job_50/step_0")


def test_a_broken_library_is_a_fault_and_one_that_is_not_found_is_not(make_node):
    node = make_node("t4")
    report = node.check(**with_library(node, "libnvidia-ml.so.1"))
    assert report["action"] == "config" and "libnvidia-ml.so.1 cannot be loaded" in report["reason"]
    assert verdicts(node.check(LD_LIBRARY_PATH="")) == [("driver", "unknown")]
    (node.folder / "shadow/libnvidia-ml.so.1").unlink()
    assert "libcuda.so.1 cannot be loaded" in node.check(**with_library(node, "libcuda.so.1"))["reason"]


def test_cuda_is_started_only_where_no_healthy_job_waits_for_it(make_node):
    node = make_node("t4")
    mark = node.folder / "started"
    cuda = with_library(node, "libcuda.so.1", CUDA.format(mark=mark, error=0))

    def starts(phase, **env):
        mark.unlink(missing_ok=True)
        assert node.hook(phase, **cuda, **env).stdout == ""
        return mark.exists()

    assert not starts("prolog", **JOB)
    assert not starts("periodic")
    assert not starts("epilog", **JOB, SLURM_JOB_EXIT_CODE="0", SLURM_JOB_EXIT_CODE2="0:0")
    assert starts("epilog", **JOB, SLURM_JOB_EXIT_CODE="256", SLURM_JOB_EXIT_CODE2="1:0")
    assert starts("periodic")


def test_cuda_that_does_not_start_also_stops_the_next_job(make_node):
    node = make_node("t4")
    for error, verdict in ((34, "unknown none"), (802, "fail config"), (3, "fail reboot")):
        cuda = with_library(node, "libcuda.so.1", CUDA.format(mark="/nowhere/x", error=error))
        report = node.check(**cuda)
        assert f"{report['status']} {report['action']}" == verdict and "CUDA" in report["reason"]
    assert verdicts(node.check("prolog", **JOB, **cuda)) == [("gpu-runtime", "fail")]


def test_a_start_that_outlasts_a_check_is_hung_only_if_it_still_waits_later():
    def verdict(notes, limit):
        return is_stuck(Child(lambda send: time.sleep(1)), 0, limit, notes, "start")

    notes = {}
    assert not verdict(notes, limit=0.05)
    time.sleep(0.1)
    assert verdict(notes, limit=0.05)
    while verdict(dict(notes), limit=0.05):  # until the first child ends
        time.sleep(0.1)


def test_a_slow_start_without_persistence_mode_is_no_hang(make_node):
    node = make_node("h100-vm")
    node.configure("nvml_silence_seconds = 0.3\n")
    node.change(nvml={"sys.init": "~1.5:0"})
    assert verdicts(node.check()) == [("driver-hang", "fail")]
    node.change(nvml={"0.persistence": 0}, remove=["proc/2000/*"])
    assert verdicts(node.check()) == [("persistence", "warn")]


def test_a_running_job_may_set_its_own_power_cap_and_compute_mode(learnt):
    run_job_50(learnt, gpu=2)
    learnt.change(nvml={"2.power_limit": 490_000, "2.compute_mode": 2})
    assert learnt.check()["findings"] == []
    learnt.change(nvml={"2.process": 0}, remove=["proc/4100/*", "proc/3001/*"])
    assert sorted(verdicts(learnt.check())) == [("compute-mode", "fail"), ("power-limit", "fail")]


def test_a_cap_is_a_jobs_own_from_its_prolog_to_its_epilog(learnt):
    learnt.check("prolog", **JOB)
    learnt.change(nvml={"1.power_limit": 490_000})
    assert learnt.check()["findings"] == []
    assert verdicts(learnt.check("epilog", **JOB)) == [("power-limit", "warn")]
    assert verdicts(learnt.check("prolog", **JOB | {"SLURM_JOB_ID": "52"})) == [("power-limit", "fail")]


@pytest.mark.parametrize(
    ("values", "status"),
    [
        ({"4.margin": -5, "*.compute_mode": 3, "1.fabric_health": 0x1AA, "1.fabric_summary": 1}, "pass"),
        ({"4.margin": -5, "4.clock_reasons": 0x20}, "fail"),
        ({"1.fabric_health": 0x1A9, "1.fabric_summary": 3}, "warn"),
        ({"1.fabric_health": 0x1AA, "1.fabric_summary": 2}, "fail"),
        ({"1.fabric_health": 0x5AA}, "fail"),
        ({"1.fabric_status": 23}, "fail"),
        ({"1.mig": 1, "1.fabric_state": 1, "2.memory_used": 9 << 30, "0.memory_used": 3 << 20}, "pass"),
        ({"2.memory_used": 9 << 30, "0.memory_used": 3 << 20}, "pass"),
        ({"1.memory_used": 63 << 30}, "fail"),
        ({"1.memory_used": 63 << 30, "1.c2c": 1}, "warn"),
        ({"0.handle": "!999"}, "fail"),
    ],
    ids=str,
)
def test_a_reading_is_weighed_against_the_others(node, values, status):
    node.configure("debounce = 1\nconfirm_samples = 1\n")
    node.change(nvml=values)
    assert node.check("prolog", **JOB)["status"] == status


def test_rows_that_mig_hides_are_skipped_with_the_cause(node):
    node.change(nvml={"1.mig": 1, "1.remap_*": "!3"})
    (finding,) = node.check()["findings"]
    assert (finding["check"], finding["status"]) == ("row-remap", "skip") and "MIG" in finding["message"]


def test_nvlink_errors_are_read_on_older_and_newer_gpus(node):
    node.change(nvml={"1.lacks_nvlink_fields": 1, "2.nvlink_effective0": 0})
    node.change(remove=["2.nvlink_crc*", "2.nvlink_re*"])
    node.check()
    node.change(nvml={"1.nvlink_crc3": 100_000, "2.nvlink_effective0": 100_000})
    assert verdicts(node.check()) == [("nvlink-errors", "fail"), ("nvlink-errors", "warn")]


def test_the_oldest_pynvml_lacks_some_structs(node, tmp_path):
    structs = [f"pynvml.c_nvmlGpuFabricInfo{version}_t" for version in ("_v2", "_v3", "V")]
    hide = f"import pynvml; del {', '.join(structs)}"
    (tmp_path / "sitecustomize.py").write_text(hide)
    node.change(nvml={"3.remap_failed": 1})
    assert verdicts(node.check(PYTHONPATH=str(tmp_path))) == [("row-remap", "fail")]


@pytest.mark.parametrize(
    ("device_id", "pci_class", "status"),
    [("0x1b82", "0x030000", "pass"), ("0x26b1", "0x030000", "fail"), ("0x1db4", "0x030200", "fail")],
    ids=["an old display card", "a compute card with a display", "an old compute card"],
)
def test_a_card_that_the_driver_does_not_show(make_node, device_id, pci_class, status):
    node = make_node("a100-pcie")
    node.node.pci("0000:02:00.0", "0x10de", device_id, pci_class)
    node.write()
    assert node.check()["status"] == status


def test_hidden_gpus_are_unknown_and_their_evidence_is_the_hooks(make_node):
    node = make_node("t4")
    node.configure(NO_SLURM)
    node.change(nvml={"1.ecc_unc_volatile": 1})
    node.hook("periodic")
    for address in ("0000:18:00.0", GPU1):
        node.node.links[f"{PCI}/{address}/driver"] = "sys/bus/pci/drivers/nvidia"
    node.change(nvml={"sys.count": 0}, files={"dev/nvidiactl": ""})
    assert verdicts(node.check()) == [("gpu-hidden", "unknown")]

    code = "[gpu.ecc_uncorrected for gpu in evidence.snapshot(config.load()).gpus]"
    assert node.evaluate(
        "from slurm_gpucheck import config; from slurm_gpucheck.node import evidence", code
    ) == [0, 1]


def test_a_container_with_some_of_its_hosts_gpus_is_not_unknown_for_ever(make_node):
    node = make_node("t4")
    node.node.links[f"{PCI}/{GPU1}/driver"] = "sys/bus/pci/drivers/nvidia"
    node.change(nvml={"sys.count": 1}, files={"dev/nvidiactl": "", "dev/nvidia0": ""})
    assert [node.check()["status"] for _ in range(2)] == ["unknown", "pass"]
    node.learn()
    assert node.check()["findings"] == []
    node.profile = "[profiles.both]\ngpus = 2\n"
    node.configure()
    assert verdicts(node.check()) == [("gpu-hidden", "unknown")]


@pytest.mark.slow
@pytest.mark.parametrize(("start", "last"), [("~20:0", "unknown"), ("hang", "fail")])
def test_a_cold_start_that_outlasts_each_hook(node, start, last):
    node.change(nvml={"sys.init": start}, remove=["proc/2000/*"])
    assert [node.check()["status"] for _ in range(3)][::2] == ["unknown", last]


@pytest.mark.slow
def test_cuda_that_hangs_fails_at_a_later_check(make_node):
    node = make_node("t4")
    cuda = with_library(node, "libcuda.so.1", CUDA.format(mark="/nowhere/x", error="sleep(45)"))
    assert [node.check(**cuda)["status"] for _ in range(2)] == ["unknown", "fail"]


@pytest.mark.parametrize(("step_of", "status"), [("sEKNKTV3WPV500", "pass"), ("sEKNKTV3WPV600", "fail")])
def test_slurms_newer_names_for_cgroups_and_namespaces(node, step_of, status):
    scope = "/system.slice/slurmstepd.scope"
    node.node.process(10, "slurmd")
    node.node.process(11, "slurmstepd: [41.0]", cgroup=f"{scope}/{step_of}/step_0/slurm")
    node.node.process(12, "slurmstepd: [41:namespace]")
    node.start_process(1, 5000, "python3", cgroup=f"{scope}/sEKNKTV3WPV500/step_0/user/task_0")
    assert node.check("prolog", **JOB)["status"] == status


def test_a_jobs_deep_check_loads_no_gpu_that_may_be_anothers(node, tmp_path):
    (deep := tmp_path / "gpucheck").write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/asked\n')
    deep.chmod(0o755)
    node.configure(f'[jobs]\nallow_deep = true\n[sweeper]\ncommand = "{deep}"\n{NO_SLURM}')
    node.change(nvml={"1.minor": 6, "6.minor": 1})
    job = {
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_GPUS": "1",
        "SPANK_GPUCHECK": "deep",
        "SLURM_CONF": f"{tmp_path}/x",
    }

    assert "does not tell which GPUs" in node.hook("prolog", **job).stdout
    (tmp_path / "gres.conf").write_text("AutoDetect=nvml\n")
    assert "shares a GPU" in node.hook("prolog", **job | {"SLURM_JOB_ID": "8"}).stdout
    assert not (tmp_path / "asked").exists()
    node.hook("epilog", **job | {"SLURM_JOB_ID": "8"})
    node.hook("prolog", **job)
    assert f"--gpus={GPU1} " in (tmp_path / "asked").read_text()
    entries = json.loads((node.state_dir / "nodes/n1/journal.json").read_text())["entries"]
    assert {(finding["check"], finding["job"]) for *_, finding in entries} == {("deep", "7"), ("deep", "8")}
