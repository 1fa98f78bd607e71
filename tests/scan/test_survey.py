"""Which RDMA ports a simulated node offers to the tests, and how each is to be used."""

import os

import pytest

from slurm_gpucheck.deep.cluster import rdma_ports
from slurm_gpucheck.model.snapshot import Gpu, Host, Port, Snapshot

IMPORTS = (
    "from slurm_gpucheck import config; from slurm_gpucheck.remote import codec; "
    "from slurm_gpucheck.deep.survey import TakeSurvey"
)
PORTS = "sys/class/infiniband/{}/ports/1"


def survey(node):
    return node.evaluate(IMPORTS, "codec.encode(TakeSurvey().run(config.load()))")


def test_ethernet_ports_with_no_routable_address_are_no_rails(make_node):
    node = make_node("hgx-h100-roce")
    link_local = "0000:0000:0000:0000:0000:ffff:a9fe:0101"
    node.change(files={f"{PORTS.format('mlx5_0')}/gids/3": link_local})
    assert [rail["gid"] for rail in survey(node)["rails"]] == [3] * 7
    node.change(files={f"{PORTS.format('*')}/gids/3": link_local})
    assert survey(node)["rails"] == []


def test_the_ports_that_manage_nvswitches_are_no_rails(make_node):
    node = make_node("t4")
    node.node.nic(0, "InfiniBand", "100 Gb/sec (2X HDR)")
    node.write()
    assert len(survey(node)["rails"]) == 1
    node.change(files={"sys/bus/pci/devices/0000:60:00.0/vpd": "SMDL=SW_MNG"})
    assert survey(node)["rails"] == []


def test_nccl_is_told_of_a_partition_at_another_index(make_node):
    node = make_node("t4")
    node.node.nic(0, "InfiniBand", "400 Gb/sec (4X NDR)")
    keys = f"{PORTS.format('mlx5_0')}/pkeys"
    node.change(files={f"{keys}/0": "0xffff", f"{keys}/1": "0x8005", f"{keys}/2": "0x0000"})
    assert survey(node)["nccl_env"] == {}
    node.change(files={f"{keys}/0": "0x7fff"})
    found = survey(node)
    assert found["nccl_env"] == {"NCCL_IB_PKEY": "1"} and found["rails"][0]["pkeys"] == {
        "0": 0x7FFF,
        "1": 0x8005,
    }


@pytest.mark.parametrize(
    ("parents", "gpu"),
    [
        (["pci0000:10/0000:10:01.0", "pci0000:20/0000:20:01.0/0000:21:00.0", "pci0000:20/0000:20:01.0"], "b"),
        (["pci0000:10/0000:10:01.0", "pci0000:10/0000:10:02.0", "pci0000:10/0000:10:03.0"], ""),
        (["VMBUS:01/one/pci0001:00", "VMBUS:01/two/pci0002:00", "VMBUS:01/three/pci0101:00"], ""),
    ],
    ids=["one switch", "only the root", "Azure"],
)
def test_a_rail_gets_a_gpu_only_behind_its_own_bridge(tmp_path, monkeypatch, parents, gpu):
    """`parents` are those of two GPUs and the NIC."""
    monkeypatch.setattr(rdma_ports, "rooted", lambda path: f"{tmp_path}{path}")
    addresses = ["0000:aa:00.0", "0000:bb:00.0", "0000:cc:00.0"]
    (tmp_path / "sys/bus/pci/devices").mkdir(parents=True)
    for address, parent in zip(addresses, parents, strict=True):
        os.symlink(tmp_path / "sys/devices" / parent / address, tmp_path / "sys/bus/pci/devices" / address)
    gpus = [Gpu(0, addresses[0], uuid="a"), Gpu(1, addresses[1], uuid="b")]
    node = Snapshot("n1", "deep", host=Host(modules=("nvidia_peermem",)))
    assert rdma_ports.rail(Port("mlx5_0", address=addresses[2]), node, gpus).gpu == gpu
