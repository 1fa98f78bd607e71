import json

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import shipped_names

PORT = "sys/class/infiniband/mlx5_3/ports/1"


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_profile_loads_and_names_its_source(name):
    profile = Config({"profile": name}).profiles[name]
    assert profile.gpus and profile.source


def test_a_shipped_profile_fits_its_node_and_no_other(make_node):
    for kind, status in (("hgx-h100", "pass"), ("a100-pcie", "fail")):
        node = make_node(kind)
        node.profile = 'profile = "hgx-h100"\n'
        node.configure()
        assert node.check()["status"] == status


def test_a_mixed_cluster_shares_one_config(make_node):
    nodes = [make_node(kind) for kind in ("hgx-h100", "t4", "cpu")]
    profiles = "".join(node.gpucheck("learn").stdout for node in nodes[:2])
    for node, name in zip(nodes, ["8x-h100-80gb-hbm3", "2x-tesla-t4", None], strict=True):
        node.config.write_text(profiles)
        report = node.check()
        assert (report["profile"], report["status"]) == (name, "pass")


def test_a_host_list_beats_the_hardware(learnt):
    learnt.configure('[profiles.big]\nhosts = "n[1-3]"\ngpus = 16\n')
    assert "8 of 16 GPUs" in learnt.check()["reason"]
    assert learnt.check(SLURMD_NODENAME="n4")["status"] == "pass"


def test_a_node_that_loses_every_gpu_does_not_become_a_cpu_node(learnt):
    learnt.check()
    learnt.reboot()
    learnt.change(nvml={"sys.init": "!9"}, files={"sys/bus/pci/devices/*/vendor": "0xffff"})
    assert learnt.check()["status"] == "fail"


@pytest.mark.parametrize(
    "fault",
    [
        {"nvml": {"sys.count": 7}},
        {"nvml": {"1.pcie_width": 8}},
        {"nvml": {"1.nvlink4": 0}},
        {"nvml": {"1.remap_failed": 1}},
        {"files": {f"{PORT}/state": "1: DOWN", f"{PORT}/phys_state": "2: Polling"}},
        {"files": {f"{PORT}/rate": "200 Gb/sec (2X NDR)"}},
    ],
    ids=str,
)
def test_learn_refuses_a_faulty_node(node, fault):
    node.change(**fault)
    done = node.gpucheck("learn")
    assert (done.returncode, done.stdout) == (2, "") and "looks faulty" in done.stderr


def test_a_config_change_can_be_tried_on_saved_snapshots(make_node, learnt_profile, tmp_path):
    (saved := tmp_path / "saved").mkdir()
    for name, rate in (("n1", "400"), ("n2", "100")):
        node = make_node()
        node.change(files={f"{PORT}/rate": f"{rate} Gb/sec"})
        assert node.gpucheck("check", "--save", saved, SLURMD_NODENAME=name).returncode == 0
    elsewhere = make_node("cpu")
    elsewhere.config.write_text(learnt_profile)
    replayed = json.loads(elsewhere.gpucheck("check", "--replay", saved, "--json").stdout)
    assert [(each["node"], each["status"]) for each in replayed["nodes"]] == [("n1", "pass"), ("n2", "fail")]
    (saved / "n1.json").write_text("{")
    done = elsewhere.gpucheck("check", "--replay", saved)
    assert done.returncode == 3 and "n1.json" in done.stderr


@pytest.mark.parametrize(
    ("product", "nic_class", "nics", "profile"),
    [
        ("Google Compute Engine", "0x020000", 5, "a3-highgpu-8g"),
        ("Google Compute Engine", "0x020000", 9, "a3-megagpu-8g"),
        ("Virtual Machine", "0x020000", 1, None),
        ("Virtual Machine", "0x020700", 8, "azure-nd-h100-v5"),
    ],
)
def test_auto_tells_machine_types_apart_by_their_nics(node, product, nic_class, nics, profile):
    node.config.write_text('profile = "auto"\n[gate]\nconfirm_samples = 1\n')
    node.change(remove=["sys/class/infiniband/*", "sys/bus/pci/devices/0000:6*"])
    for number in range(nics):
        node.node.pci(f"0000:00:{number:02x}.0", "0x1ae0", "0x0042", nic_class)
    node.change(files={"sys/class/dmi/id/product_name": product})
    report = node.check()
    assert report["profile"] == profile
    without_their_driver = "gpucheck: config 0 of 8 compute ports are present [port-state]"
    assert report["reason"] == (without_their_driver if profile == "azure-nd-h100-v5" else "")


def test_a_p4d_has_the_older_pcie():
    assert Config({"profile": "aws-p4d"}).profiles["aws-p4d"].pcie_generation == 3
