"""Finding a node's ports whatever they are called, and judging a node with no profile by its own past."""

import pytest

from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.snapshot import Port
from slurm_gpucheck.probes.port_groups import match_groups

RDMA, PCI = "sys/class/infiniband", "sys/bus/pci/devices"
PORT = f"{RDMA}/mlx5_3/ports/1"
NAMES = {"names": ["mlx5_0", "mlx5_2", "mlx5_3"], "link_layer": "infiniband", "rate_gbits": 400}
LEARNT = NAMES | {"addresses": {"mlx5_0": "a", "mlx5_2": "c", "mlx5_3": "d"}}


def ports(*layout):
    """Each word is an address, then - for a port that is down, or + for an Ethernet one."""
    return [
        Port(
            f"mlx5_{number}",
            address=word[0],
            state="DOWN" if "-" in word else "ACTIVE",
            link_layer="ethernet" if "+" in word else "infiniband",
            rate=400,
        )
        for number, word in enumerate(layout)
    ]


@pytest.mark.parametrize(
    ("group", "layout", "addresses", "missing"),
    [
        (LEARNT, "a b+ c d", "acd", []),
        (LEARNT, "b+ a c d", "acd", []),
        (LEARNT, "b+ a- c d e", "acd", []),
        (LEARNT, "a b+ d", "ad", ["mlx5_2"]),
        (LEARNT, "w+ x y z", "xyz", []),
        (LEARNT, "w x+ y- z", "wyz", []),
        (NAMES, "b+ a c d", "acd", []),
        (NAMES, "a- b c d", "acd", []),
        (NAMES, "a b+ c", "ac", ["mlx5_3"]),
    ],
)
def test_a_group_means_the_same_cards_under_other_names(group, layout, addresses, missing):
    (members,) = match_groups(Profile({"ports": {"compute": group}}), ports(*layout.split()))
    assert ("".join(sorted(port.address for port in members.ports)), members.missing) == (addresses, missing)


def test_a_sister_node_with_its_names_in_another_order(learnt):
    learnt.rename({"mlx5_0": "mlx5_1", "mlx5_1": "mlx5_0"})
    assert learnt.check()["findings"] == []
    learnt.change(files={f"{RDMA}/mlx5_1/ports/1/state": "1: DOWN"})
    assert "mlx5_1 is DOWN" in learnt.check()["reason"]


def test_with_no_profile_a_lost_port_fails_across_reboots_until_it_is_accepted(node):
    assert node.check()["findings"] == []
    for _ in ("in this boot", "in the next"):
        node.change(files={f"{PORT}/state": "1: DOWN"})
        assert node.check()["reason"].startswith("gpucheck: recheck mlx5_3 is DOWN")
        node.reboot()
    node.change(files={f"{PORT}/state": "1: DOWN"})
    node.evaluate("from slurm_gpucheck.node import latches", "latches.clear(latches.mark())")
    assert node.check()["status"] == "fail"
    assert node.gpucheck("check", "--clear").returncode == 0


def test_with_no_profile_every_other_loss_fails_too(node):
    node.configure("confirm_samples = 1\n")
    node.check()
    node.reboot()
    node.change(
        nvml={"sys.count": 7, "1.nvlink3": 0, "2.pcie_width": 8, "3.fabric_state": 0},
        files={f"{PORT}/rate": "200 Gb/sec"},
        remove=[f"{PCI}/0000:db:00.0/*", "proc/2001/*"],
    )
    failed = {finding["check"] for finding in node.check()["findings"] if finding["status"] == "fail"}
    assert failed == {"gpu-count", "nvlink", "pcie-width", "fabric", "fabric-manager", "port-rate"}


def test_with_no_profile_an_idle_link_may_narrow_and_a_new_machine_type_starts_afresh(make_node):
    node = make_node("t4")
    node.check()
    node.change(nvml={"*.pcie_width": 4})
    assert node.check()["findings"] == []
    node.change(nvml={"sys.count": 1}, files={"sys/class/dmi/id/product_name": "small"})
    node.change(remove=[f"{PCI}/0000:2a:00.0/*"])
    assert node.check()["findings"] == []


def test_one_rail_at_a_smaller_mtu_fails_and_a_whole_fabric_does_not(make_node):
    node = make_node("hgx-h100-roce")
    node.check()
    node.change(files={"sys/class/net/eth3/mtu": 1500})
    assert "config mlx5_3 has MTU 1500 on eth3, its peers 4200" in node.check()["reason"]
    node.change(files={"sys/class/net/*/mtu": 1500})
    assert node.check()["findings"] == []


def test_slots_that_are_all_slower_than_their_cards_are_no_fault(node):
    node.change(files={f"{PCI}/*/current_link_speed": "16.0 GT/s PCIe"})
    node.learn()
    assert node.check()["findings"] == []


def test_soft_roce_has_an_interface_and_counts_its_flaps(make_node):
    node, port = make_node("cpu"), f"{RDMA}/rxe0/ports/1"
    node.configure('[profiles.p]\nhosts = "n1"\nports.rails.names = ["rxe0"]\n')
    node.node.put(port, state="4: ACTIVE", link_layer="Ethernet")
    node.change(files={f"{port}/gids/0": "fe80:0000", f"{port}/gid_attrs/ndevs/0": "eth9"})
    node.change(files={f"{port}/hw_counters/link_downed": 0})
    assert "give eth9 its address" in node.check()["reason"]
    node.change(files={f"{port}/hw_counters/link_downed": 3})
    assert "rxe0 link flaps: 3" in node.check()["reason"]


def test_ports_that_manage_the_switches_are_not_learnt_as_rails(make_node):
    node = make_node("h100-vm")
    node.node.nic(0, "InfiniBand", "100 Gb/sec (2X HDR)")
    node.write()
    assert "ports.infiniband" in node.gpucheck("learn").stdout
    node.change(files={f"{PCI}/0000:60:00.0/vpd": "MLX:MN=MLNX:SMDL=SW_MNG:MODL=C7010Z"})
    assert "ports.infiniband" not in node.gpucheck("learn").stdout
