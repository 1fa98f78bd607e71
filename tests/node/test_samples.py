"""The fast checks on files that were recorded on real machines."""

import json

import pytest

pytestmark = pytest.mark.samples


def test_a_real_log_of_a_firmware_timeout_fails_and_its_chatter_does_not(node, samples):
    node.log(
        *(
            line.partition(";")[2]
            for line in (samples / "kernel-log/kmsg-records.txt").read_text().splitlines()
        )
    )
    assert node.check()["status"] == "pass"
    lines = (samples / "kernel-log/xid119-dmesg-T.txt").read_text().replace("9b:00", "2a:00").splitlines()
    node.log(*(line.partition("] ")[2] for line in lines))
    report = node.check()
    assert report["status"] == "fail" and "GPU1 Xid 119" in report["reason"]


def test_a_real_nodes_ports_are_learnt_and_their_old_errors_are_no_fault(make_node, samples):
    node, files = make_node("h100-vm"), json.loads((samples / "sysfs/h100-node-infiniband.json").read_text())
    node.change(files=files)
    node.learn()
    node.check()
    (only,) = node.check()["findings"]
    assert only["status"] == "warn" and "mlx5_1 link_downed is saturated" in only["message"]
    node.change(files={"sys/class/infiniband/mlx5_0/ports/1/state": "1: DOWN"})
    assert "mlx5_0" in node.check()["reason"]
