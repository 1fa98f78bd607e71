"""The commands and the closed loop on simulated AMD nodes. amd-smi and rocminfo are stand-ins."""

import json
import re
import tarfile

import pytest

from slurm_gpucheck import config
from slurm_gpucheck.demo.simulated import amd
from slurm_gpucheck.jobs.live.node.devices import start_sampling_gpus
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.sweeper.gpu_hold_tasks import IdentifyGpu
from slurm_gpucheck.sweeper.remedies.reset import ResetGpus
from tests.support.cluster import wait_until
from tests.support.ordinary_user import share_python
from tests.support.planted import PlantedJob

OF_NVIDIA = re.compile(r"(?i)nvidia|nvml|xid|cuda")
BAD_MEMORY = {f"{amd.folder(2)}/ras/umc_err_count": "ue: 1\nce: 0\nde: 0"}
RESET = [f"amdgpu {amd.ADDRESSES[2]}: amdgpu: GPU reset{end}" for end in (" begin!", "(1) succeeded!")]
SWEEPER = '[gate]\nconfirm_interval_seconds = 0\n[sweeper]\nchecks = ["fast"]\nretry_seconds = 0.1\n'
AMD_CLUSTER = {"hardware": "mi300x", "MC_GPUS": 8, "MC_GPU_MAKER": "amd"}


def install(machine, program, script):
    """In the node's own /opt/rocm/bin, which is not on the PATH."""
    machine.change(files={f"opt/rocm/bin/{program}": f"#!/bin/sh\n{script}"})
    (machine.root / "opt/rocm/bin" / program).chmod(0o755)


def test_configcheck_and_bundle_speak_of_amd_alone(mi300x, tmp_path):
    mi300x.change(
        files={"opt/rocm/.info/version": "7.0.2", f"{amd.folder(0)}/fw_version/smc_fw_version": "0x55"}
    )
    install(mi300x, "rocminfo", "for gpu in 1 2 3 4 5 6 7; do echo '  Device Type:             GPU'; done")
    install(mi300x, "amd-smi", 'echo "answer to $1"')
    printed = mi300x.gpucheck("configcheck", "--local", "--json").stdout
    (report,) = json.loads(printed)["nodes"]
    expected = {"driver": "6.12.12", "rocm": "7.0.2", "gpu_firmware": "smc=0x55", "compute_partition": "SPX"}
    assert report["facts"].items() >= expected.items()
    assert "ROCm shows 7 GPUs, KFD 8" in report["reason"] and not OF_NVIDIA.search(printed)

    mi300x.change(files=BAD_MEMORY)
    mi300x.log(
        f"amdgpu {amd.ADDRESSES[2]}: amdgpu: [gfxhub0] retry page fault (vmid:3, for process secret pid 7)"
    )
    mi300x.check()
    mi300x.gpucheck("bundle", "n1", "--output", tmp_path / "n1.tar.gz")
    with tarfile.open(tmp_path / "n1.tar.gz") as tar:
        files = {entry.name.partition("/")[2]: tar.extractfile(entry).read().decode() for entry in tar}
    assert "GPU2 had 1 uncorrectable error in block umc" in files["summary.txt"]
    assert "serial 692400000002" in files["summary.txt"] and "ras/umc/ue_count: 1" in files["summary.txt"]
    assert "page fault" in files["kernel.log"] and "answer to bad-pages" in files["amd-smi.log"]
    assert "secret" not in str(files)


@pytest.mark.slow
def test_a_saved_snapshot_replays_with_the_same_verdict(mi300x, tmp_path):
    mi300x.change(files=BAD_MEMORY)
    mi300x.set(4, {"gpu_metrics": amd.metrics(links=(amd.NOT_GIVEN, 0, *[1] * 6))})
    live = json.loads(mi300x.gpucheck("check", "--json", "--save", tmp_path / "saved").stdout)
    replayed = json.loads(mi300x.gpucheck("check", "--json", "--replay", tmp_path / "saved").stdout)
    assert len(live["findings"]) == 2 and replayed["findings"] == live["findings"]


def test_one_config_tunes_both_vendors(node):
    node.configure("[checks.amd-throttle]\nwarn_percent = 5\n")
    assert node.hook("prolog").stdout == ""
    node.configure("[checks.amd-throttle]\nwarn_percnt = 5\n")
    assert "did you mean" in node.hook("prolog").stdout


def test_a_partitioned_gpu_cannot_be_held_alone(mi300x):
    assert IdentifyGpu("3", 8, 0).run(config.load()).slurm_index == 3
    mi300x.become(amd.instinct(["CPX", *["SPX"] * 7]))
    with pytest.raises(GpucheckError, match="partitioned"):
        IdentifyGpu("0", 15, 0).run(config.load())


@pytest.mark.slurm
def test_a_fault_drains_a_reset_cures_it_and_the_node_returns(make_cluster):
    cluster = make_cluster(nodes=1, config=SWEEPER, **AMD_CLUSTER)
    machine, done = cluster.machines["n1"], cluster.folder / "was-reset"

    def sweep():
        return [
            event["kind"]
            for event in json.loads(cluster.gpucheck("sweep", "--once", "--json").stdout)["events"]
        ]

    seen = cluster.run("srun", "--gres=gpu:2", "printenv", "ROCR_VISIBLE_DEVICES")
    cluster.wait_for_epilogs()
    assert seen == "0,1" and not cluster.drained("n1")
    machine.change(files=BAD_MEMORY)
    job = cluster.submit("--gres=gpu:1")
    wait_until(lambda: cluster.drained("n1") and cluster.job(job) == "PENDING", "the drain and the requeue")
    assert cluster.reason("n1").startswith("gpucheck: reset GPU2 had 1 uncorrectable error in block umc")
    assert "failed" in sweep()
    why = " ".join(cluster.gpucheck("why", "n1").stdout.split())
    assert "amd-smi reset --gpureset" in why and not OF_NVIDIA.search(why)

    # A real reset is logged too, which must not keep the node out.
    records = "".join(f"6,{number},1,-;{line}\\n" for number, line in enumerate(RESET, 1))
    install(machine, "amd-smi", f"echo \"$@\" > {done}; printf '{records}' >> {machine.root}/dev/kmsg")
    cluster.config.write_text(f"{cluster.config.read_text()}reset = true\n")
    assert sweep()[-1] == "resumed" and done.read_text() == "reset --gpureset --gpu all\n"
    assert cluster.health_check("n1") == ""


def test_a_reset_that_amd_smi_says_has_failed_forgives_nothing(mi300x):
    mi300x.change(files=BAD_MEMORY)
    mi300x.configure("[sweeper]\nreset = true\nreset_services = []\n")
    install(mi300x, "amd-smi", "echo 'GPU_RESET: Failed to reset GPU'")
    assert mi300x.judge().status == "fail"
    with pytest.raises(GpucheckError, match="Failed to reset"):
        ResetGpus().run(config.load())
    assert mi300x.judge().status == "fail"


@pytest.mark.slurm
@pytest.mark.slow
def test_a_hung_job_is_blamed_on_its_own_gpu_only(make_cluster):
    cluster = make_cluster(nodes=1, hooks=False, **AMD_CLUSTER)
    share_python(cluster)
    job = PlantedJob(cluster, nodes=1, ranks_a_node=3, options=["--gres=gpu:3"])
    job.wait_for_progress()
    job.plant("sleep", 2)
    cluster.machines["n1"].log(f"amdgpu {amd.ADDRESSES[5]}: amdgpu: device lost from bus!")
    diagnosis = job.diagnose("--seconds=2")
    assert (diagnosis["state"], diagnosis["cause"]) == ("hung", "application")
    assert [(culprit["rank"], culprit["device"]) for culprit in diagnosis["culprits"]] == [(2, "GPU 2")]
    cluster.machines["n1"].log(f"amdgpu {amd.ADDRESSES[2]}: {{1}}poison is consumed by client 12, kick off")
    diagnosis = job.diagnose("--seconds=2")
    assert (diagnosis["cause"], diagnosis["culprits"][0]["device"]) == ("gpu", "GPU 2")
    assert not OF_NVIDIA.search(json.dumps(diagnosis))


def test_a_running_jobs_gpus_are_sampled(mi300x):
    mi300x.hold(1, 5000)
    mi300x.set(1, {"gpu_busy_percent": 97})
    gpu = start_sampling_gpus(0)().gpus[1]
    assert (gpu.busy_percent, gpu.watts, gpu.limit_watts, gpu.memory_by_pid) == (
        97,
        134,
        750,
        {5000: 1 << 30},
    )
