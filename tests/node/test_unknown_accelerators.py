"""An accelerator that we cannot read is never a silent pass, and ordinary machines stay quiet."""

ORDINARY = {
    "0000:52:00.0": ("0x1a03", "0x2000", "0x030000"),  # a BMC's VGA chip
    "0000:53:00.0": ("0x102b", "0x0538", "0x038000"),  # the same, when another card is the console
    "0000:54:00.0": ("0x1002", "0x515e", "0x030000"),  # an old server's ATI ES1000
    "0000:00:02.0": ("0x8086", "0x7d55", "0x038000"),  # a laptop's Intel graphics
    "0000:00:0b.0": ("0x8086", "0x7d1d", "0x120000"),  # its NPU
    "0000:c4:00.0": ("0x1002", "0x15bf", "0x030000"),  # an APU's graphics
    "0000:c5:00.0": ("0x1002", "0x1586", "0x038000"),  # the same, beside another display
    "0000:c5:00.1": ("0x1022", "0x1502", "0x118000"),  # its NPU
    "0000:6b:00.0": ("0x8086", "0x4940", "0x0b4000"),  # a Xeon's QuickAssist
    "0000:00:05.0": ("0x1af4", "0x1050", "0x038000"),  # virtio
    "4b1f:00:00.0": ("0x1414", "0x008e", "0x030200"),  # WSL
    "0000:7e:00.0": ("0x8086", "0x3250", "0x088000"),  # a Xeon's uncore
    "0000:7f:00.0": ("0x1d0f", "0x8250", "0xff0000"),  # a cloud machine's own device
}


def test_it_is_unknown_with_its_id_until_the_site_says_otherwise(make_node):
    node = make_node("cpu")
    for address, ids in ORDINARY.items():
        node.node.pci(address, *ids)
    node.node.pci("0000:70:00.0", "0x10ee", "0x5004", "0x120000")
    node.node.links["sys/bus/pci/devices/0000:70:00.0/driver"] = "sys/bus/pci/drivers/vfio-pci"
    node.change()
    assert node.check()["findings"] == []

    node.node.pci("0000:19:00.0", "0x1da3", "0x1020", "0x120000")
    node.node.pci("0000:1a:00.0", "0x1da3", "0x1020", "0x120000")
    node.node.pci("0000:3a:00.0", "0x8086", "0x0bd5", "0x038000")
    node.node.pci("0000:4a:00.0", "0x1d0f", "0x7164", "0x088000")  # Trainium
    node.change()
    report = node.check()
    assert report["status"] == "unknown"
    assert [finding["message"].partition(" was")[0] for finding in report["findings"]] == [
        "accelerator 1da3:1020 at 0000:19:00.0 and 1 more",
        "accelerator 8086:0bd5 at 0000:3a:00.0",
        "accelerator 1d0f:7164 at 0000:4a:00.0",
    ]
    node.configure('[checks.unknown-accelerator]\nignore = ["1DA3:1020", "0x8086:0x0bd5", "1d0f:7164"]\n')
    assert node.check()["status"] == "pass" and node.gpucheck("learn").returncode == 0
