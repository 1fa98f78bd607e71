"""The GPU checks on simulated MIG instances: our real kernels, workers and judges."""

import json

import pytest

GPU1 = "0000:2a:00.0"
FIRST, SECOND = "MIG-aaaa-1111", "MIG-bbbb-2222"


@pytest.fixture
def node(make_node):
    """GPU 1 has two instances. In the simulated NVML, those of GPU N are the devices from 100 + 10 * N."""
    node = make_node("a100-pcie")
    nvml = {"1.mig": 1}
    for device, uuid in ((110, FIRST), (112, SECOND)):
        own = {
            "uuid": uuid,
            "name": "NVIDIA A100 80GB PCIe MIG 3g.40gb",
            "gpu_instance": device,
            "process": 0,
        }
        nvml |= {f"{device}.{key}": value for key, value in own.items()}
    node.change(nvml=nvml)
    return node


@pytest.fixture
def deep(node, simulated_cuda):
    def run(*options, **env):
        done = node.gpucheck("deep", "--json", "--duration=0.1", *options, **simulated_cuda | env)
        return json.loads(done.stdout)

    return run


def loaded(report):
    return [key.rpartition(" ")[2] for key in report["raw"].get("gpus", ())]


def test_each_instance_is_tested_with_no_floor_and_no_peer_copy(deep, node):
    node.configure("[profiles.all]\ngpus = 4\n[profiles.all.floors]\nhbm_gbytes = 1e6\ntensor_tflops = 1e6\n")
    report = deep("--checks=memory,compute,bandwidth", "--gpus=1")
    assert [finding["status"] for finding in report["findings"]] == ["pass"] * 3, report["findings"]
    assert "GPU1 as 2 parts" in report["findings"][0]["message"]
    assert loaded(report) == [FIRST, SECOND] and not report["raw"]["pairs"] and not report["measurements"]


def test_a_fault_names_the_gpu_and_the_instance(deep):
    report = deep("--checks=memory", f"--gpus={SECOND},2", "--inject=bit-flip:1")
    (finding,) = [finding for finding in report["findings"] if finding["status"] == "fail"]
    assert finding["device"] == GPU1 and finding["message"].startswith(f"GPU1 instance {SECOND} memory has")


def test_a_job_loads_only_the_instance_that_it_was_given(deep, node):
    node.hook("prolog", SLURM_JOB_ID="7", SLURM_JOB_GPUS="1")
    report = deep("--checks=memory", SLURM_JOB_ID="8", CUDA_VISIBLE_DEVICES=SECOND)
    assert report["status"] == "pass" and loaded(report) == [SECOND]


def test_while_another_job_runs_nothing_that_may_be_its_own_is_loaded(deep, node):
    node.hook("prolog", SLURM_JOB_ID="7", SLURM_JOB_GPUS="1")
    report = deep("--checks=memory")
    assert report["status"] == "unknown" and not loaded(report)
    assert f"GPU1 instance {FIRST} may belong to job 7" in str(report["findings"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "status", "words", "tested"),
    [
        ({"110.process": 4321}, "unknown", "is busy with process 4321", [SECOND]),
        ({"110.process": "!4"}, "unknown", "does not list its processes", [SECOND]),
        ({"110.uuid": "!999"}, "unknown", "does not list its MIG instances", []),
        ({"112.gpu_instance": 110}, "skip", "shares its memory", []),
        ({"110.uuid": "!3", "112.uuid": "!3"}, "skip", "shows no instance", []),
    ],
)
def test_an_instance_that_cannot_take_load_says_why(deep, node, change, status, words, tested):
    node.change(nvml=change)
    report = deep("--checks=memory", "--gpus=1")
    assert report["findings"][0]["status"] == status and words in report["findings"][0]["message"]
    assert loaded(report) == tested


@pytest.mark.slow
@pytest.mark.parametrize(("given", "words"), [(SECOND, "GPU1 as 1 part"), ("2", "no deep check")])
def test_a_jobs_request_tests_its_own_instance(node, simulated_cuda, given, words):
    node.configure('[jobs]\nallow_deep = true\ndeep_checks = ["memory"]\n')
    job = {
        "SLURM_JOB_ID": "8",
        "SLURM_JOB_GPUS": "2",
        "SPANK_GPUCHECK": "deep",
        "CUDA_VISIBLE_DEVICES": given,
    }
    done = node.hook("prolog", **job | simulated_cuda)
    assert words in done.stdout + done.stderr, done
