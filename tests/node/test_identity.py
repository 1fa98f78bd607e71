"""Slurm's index, CUDA's ordinal and a person's name for a GPU, where they all differ."""

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.snapshot import Gpu, PciDevice, Snapshot
from slurm_gpucheck.node import identity
from slurm_gpucheck.vendors import programs

MINORS = (2, 3, 0, 1)
GPUS = tuple(Gpu(n, f"0000:{n}a:00.0", uuid=f"GPU-{n}abc", minor=minor) for n, minor in enumerate(MINORS))
NODE = Snapshot("n1", "prolog", gpus=GPUS)
FILES = "Name=gpu File=/dev/nvidia[0-3]"


def order(node, gres, folder, **gate):
    if gres is not None:
        (folder / "gres.conf").write_text(gres)
    config = Config({"gate": gate, "slurm": {"conf": f"{folder}/slurm.conf"}})
    found = identity.slurm_order(config, node, {})
    return [int(address[5]) for address in found.addresses], found.certain


@pytest.fixture(autouse=True)
def no_slurm_conf(monkeypatch):
    monkeypatch.delenv("SLURM_CONF", raising=False)


@pytest.mark.parametrize(
    ("gres", "expected"),
    [
        ("", [0, 1, 2, 3]),
        ("AutoDetect=nvml", [0, 1, 2, 3]),
        (f"AutoDetect=nvml\n{FILES}", [0, 1, 2, 3]),
        (FILES, [2, 3, 0, 1]),
        (f"# AutoDetect=nvml\r\n{FILES.lower()}\r\n", [2, 3, 0, 1]),
        (f"NodeName=n[1-4] AutoDetect=off {FILES}\nAutoDetect=nvml", [2, 3, 0, 1]),
        (f"NodeName=n[2-4] {FILES}\nNodeName=n1 AutoDetect=nvml", [0, 1, 2, 3]),
        ("Name=gpu File=/dev/nvidia[1,3]", [3, 1]),
        ("Name=gpu File=/dev/nvidia0 Links=0,-1\nName=gpu File=/dev/nvidia2 Links=-1,0", [0, 2]),
    ],
)
def test_slurms_order_comes_from_gres_conf(tmp_path, gres, expected):
    assert order(NODE, gres, tmp_path) == (expected, True)


def test_without_gres_conf_the_order_is_a_guess_unless_the_site_gives_it(tmp_path):
    assert order(NODE, None, tmp_path) == ([0, 1, 2, 3], False)
    assert order(NODE, None, tmp_path, slurm_gpu_order="minor") == ([2, 3, 0, 1], True)


def test_gpus_that_a_cgroup_hides_keep_their_places(tmp_path):
    bus = tuple(PciDevice(gpu.address, "gpu", hidden=gpu.number < 3, minor=gpu.minor) for gpu in GPUS)
    assert order(NODE._replace(gpus=GPUS[3:], pci=bus), FILES, tmp_path) == ([2, 3, 0, 1], True)


def test_under_mig_an_index_names_no_gpu(tmp_path):
    node = NODE._replace(gpus=(GPUS[0]._replace(mig_mode=True), *GPUS[1:]))
    assert order(node, "AutoDetect=nvml", tmp_path) == ([], False)


@pytest.mark.parametrize(
    ("variable", "expected"),
    [("2,0", [2, 0]), ("GPU-3a", [3]), ("1,9,2", [1]), ("", []), ("NoDevFiles", []), ("MIG-1abc", [])],
)
def test_cudas_ordinals_follow_the_bus(variable, expected):
    visible = programs.visible_gpus(NODE, {"CUDA_VISIBLE_DEVICES": variable})
    assert [gpu.number for gpu in visible] == expected


def test_a_person_may_name_a_gpu_in_any_usual_way():
    assert identity.named_gpus(NODE, ["0", "00000000:1A:00.0", "2a:00", "gpu-3ABC"]) == GPUS
    with pytest.raises(GpucheckError, match="no GPU '4'"):
        identity.named_gpus(NODE, ["4"])


def test_a_prolog_looks_at_the_gpu_that_slurm_gave(node, tmp_path):
    node.change(nvml={"1.minor": 6, "6.minor": 1})
    node.start_process(6, 5000, "python3")
    job = {"SLURM_JOB_ID": "42", "SLURM_JOB_GPUS": "1", "SLURM_CONF": f"{tmp_path}/slurm.conf"}
    (tmp_path / "gres.conf").write_text("AutoDetect=nvml\n")
    assert node.check("prolog", **job)["status"] == "pass"
    (tmp_path / "gres.conf").write_text("Name=gpu File=/dev/nvidia[0-7]\n")
    assert "GPU6 is held by pid 5000" in node.check("prolog", **job)["reason"]
