"""Which GPUs a deep check may load, on a simulated node. A command shows what it was given."""

import json

import pytest

from tests.support.cluster import BIN

SHOW = '[deep.commands.show]\ncommand = ["printenv", "CUDA_VISIBLE_DEVICES"]\ngpus = true\n'


@pytest.fixture
def node(make_node):
    node = make_node("a100-pcie")
    node.configure(SHOW)
    return node


def deep(node, *options, **env):
    return json.loads(node.gpucheck("deep", "--json", *options, **env).stdout)


def loaded(node, *options, **env):
    uuids = deep(node, "--checks=show", *options, **env)["raw"].get("show", "")
    return [number for number in range(4) if node.node.nvml[f"{number}.uuid"] in uuids]


def test_cudas_numbers_count_in_pci_order_whatever_the_device_files_are_called(node):
    node.change(nvml={f"{number}.minor": (number + 2) % 4 for number in range(4)})
    assert loaded(node, CUDA_VISIBLE_DEVICES="0,1") == [0, 1]


def test_a_gpu_that_another_job_was_given_is_never_loaded(node):
    node.hook("prolog", SLURM_JOB_ID="7", SLURM_JOB_GPUS="1")
    report = deep(node, "--checks=show", "--gpus=1")
    assert report["status"] == "unknown" and "GPU1 belongs to job 7" in report["reason"]
    assert loaded(node) == [0, 2, 3]
    assert loaded(node, "--gpus=1", SLURM_JOB_ID="7") == [1]


def test_a_job_with_no_cuda_variable_gets_only_what_slurm_gave_it(node, tmp_path):
    job = {"SLURM_JOB_ID": "8", "SLURM_CONF": str(tmp_path / "slurm.conf")}
    assert loaded(node, **job) == [0, 1, 2, 3]
    (tmp_path / "gres.conf").write_text("AutoDetect=nvml\n")
    assert loaded(node, **job) == []
    assert loaded(node, **job, SLURM_STEP_GPUS="2") == [2]


def test_fast_with_hidden_gpus_is_unknown_but_for_a_job_that_sees_its_own(make_node):
    node = make_node("t4")
    for address in ("0000:18:00.0", "0000:2a:00.0"):
        node.node.links[f"sys/bus/pci/devices/{address}/driver"] = "sys/bus/pci/drivers/nvidia"
    node.change(nvml={"sys.count": 0}, files={"dev/nvidiactl": ""})
    assert deep(node, "--checks=fast", SLURM_JOB_ID="9")["status"] == "unknown"
    node.change(nvml={"sys.count": 1}, files={"dev/nvidia0": ""})
    node.configure("[profiles.both]\ngpus = 2\n")
    assert deep(node, "--checks=fast")["status"] == "unknown"
    own = deep(node, "--checks=fast", SLURM_JOB_ID="9")
    assert own["status"] == "pass" and "1 GPU outside this job" in own["findings"][-1]["message"]


def test_a_script_can_use_the_api_and_is_not_what_slurm_starts_on_nodes(node):
    imports = "from slurm_gpucheck import api"
    assert node.evaluate(imports, "api.deep(checks='fast', gpus=[1]).status.value") == "pass"
    assert (BIN / "gpucheck").samefile(
        node.evaluate(
            f"{imports}; from slurm_gpucheck.remote.steps import Steps", "Steps(api.load_config()).command"
        )
    )
