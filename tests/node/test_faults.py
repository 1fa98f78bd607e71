"""Every fast check on a simulated node, through the real pynvml: quiet, then firing on its fault."""

import pytest

from slurm_gpucheck.checks.registry import all_checks
from tests.host.faults import HOST_CHECKS

GPU1, PCI = "0000:2a:00.0", "sys/bus/pci/devices"
PORT = "sys/class/infiniband/mlx5_3/ports/1"
XID = "NVRM: Xid (PCI:0000:2a:00): {}, pid=7, name=python3, {}"


def nvml(**values):
    return lambda node: node.change(nvml={f"1.{key}": value for key, value in values.items()})


def system(key, value):
    return lambda node: node.change(nvml={f"sys.{key}": value})


def file(path, value):
    return lambda node: node.change(files={path: value})


def gone(*patterns):
    return lambda node: node.change(remove=patterns)


def logged(*lines):
    return lambda node: node.log(*lines)


def off_the_bus(node):
    node.change(nvml={"sys.count": 7}, remove=[f"{PCI}/0000:db:00.0/*"])


# The check, its verdict and action, the device that it names, and the fault.
FAULTS = [
    ("gpu-count", "fail reboot", None, system("count", 7)),
    ("gpu-count", "fail reboot", None, off_the_bus),
    ("gpu-lost", "fail reboot", GPU1, nvml(handle="!15")),
    ("gpu-lost", "fail reboot", GPU1, nvml(temperature0="!15")),
    ("gpu-lost", "fail inspect", GPU1, nvml(handle="!8")),
    ("driver", "fail reboot", None, system("init", "!18")),
    ("driver", "fail config", None, system("init", "!9")),
    ("driver", "unknown none", None, system("init", "!4")),
    ("ecc", "fail reset", GPU1, nvml(ecc_unc_volatile=1)),
    ("ecc-rate", "warn none", GPU1, nvml(ecc_cor_volatile=500)),
    ("ecc-rate", "fail reset", GPU1, nvml(ecc_cor_volatile=2_000_000)),
    ("sram", "fail rma", GPU1, nvml(sram_exceeded=1)),
    ("row-remap", "fail rma", GPU1, nvml(remap_failed=1)),
    ("row-remap", "fail reset", GPU1, nvml(remap_pending=1)),
    ("retired-pages", "fail rma", GPU1, nvml(retired_sbe=60, retired_dbe=3)),
    ("retired-pages", "fail reset", GPU1, nvml(retired_pending=1)),
    ("repair", "fail reset", GPU1, nvml(repair_pending=1)),
    ("recovery-action", "fail reset", GPU1, nvml(recovery_action=1)),
    ("recovery-action", "fail reboot", GPU1, nvml(recovery_action=2)),
    ("temperature", "fail inspect", GPU1, nvml(temperature0=91)),
    ("temperature", "fail inspect", GPU1, nvml(margin=-2, temperature0=84)),
    ("temperature", "warn none", GPU1, nvml(memory_temperature=93)),
    ("slowdown", "fail inspect", GPU1, nvml(clock_reasons=0x48)),
    ("power-brake", "fail inspect", GPU1, nvml(clock_reasons=0x88)),
    ("power-limit", "fail config", GPU1, nvml(power_limit=350_000)),
    ("pcie-width", "fail inspect", GPU1, nvml(pcie_width=8)),
    ("pcie-replays", "fail inspect", GPU1, nvml(pcie_replays=50_000)),
    ("nvlink", "fail reset", GPU1, nvml(nvlink17=0)),
    ("nvlink-errors", "fail reset", GPU1, nvml(nvlink_crc3=100_000)),
    ("nvlink-errors", "warn none", GPU1, nvml(nvlink_recovery0=1)),
    ("fabric", "fail config", GPU1, nvml(fabric_state=2)),
    ("fabric", "fail reset", GPU1, nvml(fabric_status=999)),
    ("fabric-manager", "fail config", None, gone("proc/2001/*")),
    ("persistence", "warn config", None, nvml(persistence=0)),
    ("ecc-mode", "fail config", GPU1, nvml(ecc_mode=0)),
    ("mig-mode", "fail config", GPU1, nvml(mig=1)),
    ("xid", "fail reboot", GPU1, logged(XID.format(79, "GPU has fallen off the bus."))),
    ("xid", "fail reset", GPU1, logged(XID.format(48, "An uncorrectable double bit error"))),
    ("xid", "warn none", GPU1, logged(XID.format(31, "Ch 00000008, MMU Fault"))),
    ("sxid", "fail", "0000:05:00.0", logged("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 24007, Fatal, x")),
    ("off-bus", "fail reboot", GPU1, logged(f"NVRM: GPU {GPU1}: GPU has fallen off the bus.")),
    ("gpu-init", "fail reboot", GPU1, logged(f"NVRM: GPU {GPU1}: RmInitAdapter failed! (0x62:0x40:2404)")),
    ("nic-firmware", "fail reboot", "mlx5_3", logged("mlx5_core 0000:63:00.0: device's health compromised")),
    ("kernel-log", "warn none", None, lambda node: node.log("usb 1-1: new device", lost=5000)),
    ("kernel-log", "unknown none", None, gone("dev/kmsg")),
    ("aer", "fail reboot", GPU1, file(f"{PCI}/{GPU1}/aer_dev_fatal", "TOTAL_ERR_FATAL 1")),
    ("aer", "warn none", GPU1, file(f"{PCI}/{GPU1}/aer_dev_correctable", "TOTAL_ERR_COR 5000")),
    ("aer", "fail reboot", GPU1, logged(f"nvidia {GPU1}: PCIe Bus Error: severity=Uncorrected (Fatal), x")),
    ("port-state", "fail recheck", "mlx5_3", file(f"{PORT}/state", "2: INIT")),
    ("port-state", "fail reboot", "mlx5_3", gone("sys/class/infiniband/mlx5_3/*")),
    ("port-rate", "fail inspect", "mlx5_3", file(f"{PORT}/rate", "200 Gb/sec (2X NDR)")),
    ("port-width", "fail inspect", "mlx5_3", file(f"{PCI}/0000:63:00.0/current_link_width", 8)),
    ("port-flaps", "fail inspect", "mlx5_3", file(f"{PORT}/counters/link_downed", 3)),
    ("port-errors", "fail inspect", "mlx5_3", file(f"{PORT}/counters/symbol_error", 65535)),
    ("edac", "fail inspect", "mc0", file("sys/devices/system/edac/mc/mc0/ue_count", 1)),
    ("compute-mode", "fail config", GPU1, nvml(compute_mode=2)),
    ("compute-mode", "warn config", GPU1, nvml(compute_mode=3)),
    ("modules", "warn config", "nvidia_uvm", file("proc/modules", "nvidia 4096 0 - Live 0x0")),
    ("port-pcie-speed", "fail inspect", "mlx5_3", file(f"{PCI}/0000:63:00.0/current_link_speed", "16 GT/s")),
    ("fabric", "fail reset", GPU1, nvml(fabric_state=0)),
    ("disk", "fail inspect", "nvme4", logged("nvme nvme4: Disabling device after reset failure: -19")),
    ("file-system", "fail inspect", "md0", logged("EXT4-fs (md0): Remounting filesystem read-only")),
    ("lockup", "fail reboot", "cpu 3", logged("watchdog: Watchdog detected hard LOCKUP on cpu 3")),
    ("host-memory", "fail inspect", None, logged("Memory failure: 0xe16677: already hardware poisoned")),
    ("kernel-oops", "fail reboot", "nvidia", logged("Oops: 0000 [#1] SMP", "RIP: 0010:f+0x1/0x2 [nvidia]")),
]
HARMLESS = {
    "repaired errors": nvml(ecc_unc_total=4, ecc_cor_total=900, remap_cor=3, remap_unc=1),
    "an idle link": nvml(pcie_gen=1),
    "the software power cap": nvml(clock_reasons=0x4),
    "a call that is not offered": nvml(sram_exceeded="!3", margin="!3", recovery_action="!3"),
    "an unused port": file("sys/class/infiniband/mlx5_1/ports/1/state", "1: DOWN"),
    "a counter that says N/A": file(f"{PORT}/counters/symbol_error", "N/A (no PMA)"),
    "an Xid to ignore": logged(XID.format(45, "Ch 00000008")),
    "an Xid from user space": lambda node: node.log(XID.format(79, "forged"), prefix=12),
    "an Xid in a process's name": logged(f"audit: comm={XID.format(79, 'forged')}"),
}
# These need more than one change to the node, and have tests of their own.
ELSEWHERE = """driver-hang leftover-process job-changes roce-gid efa bond interface acs gpudirect mounts
gpu-runtime gpu-hidden leftover-memory port-mtu unknown-accelerator wrong-result
c2c clique fabric-recovery imex"""


def found(report):
    return [(f["check"], f"{f['status']} {f['action']}", f["device"]) for f in report["findings"]]


def test_every_check_has_a_fault():
    not_of_amd = {name for name in all_checks() if not name.startswith("amd-")}  # tests/amd has those
    assert {fault[0] for fault in FAULTS} | set(ELSEWHERE.split()) | HOST_CHECKS == not_of_amd


@pytest.mark.parametrize(("check", "verdict", "device", "plant"), FAULTS, ids=[f[0] for f in FAULTS])
def test_a_fault_is_named_by_its_check_alone(learnt, check, verdict, device, plant):
    learnt.configure("debounce = 1\n")
    assert learnt.check()["findings"] == []
    learnt.wait(60)
    plant(learnt)
    report = learnt.check()
    ((name, outcome, where),) = found(report)
    assert (name, where) == (check, device) and outcome.startswith(verdict)
    assert report["reason"].startswith(f"gpucheck: {report['action']} ")
    assert (device or "") in report["reason"]


@pytest.mark.parametrize("plant", HARMLESS.values(), ids=HARMLESS)
def test_what_is_no_fault_passes(learnt, plant):
    learnt.check()
    plant(learnt)
    assert learnt.check()["findings"] == []


@pytest.mark.parametrize("kind", ["cpu", "t4", "a100-pcie", "h100-vm", "hgx-a100", "hgx-h100-roce"])
def test_a_healthy_node_passes_with_no_profile_and_with_its_own(make_node, kind):
    node = make_node(kind)
    assert node.check()["findings"] == []
    node.learn()
    assert node.check()["findings"] == []


def test_with_no_profile_only_the_self_evident_fails(node):
    node.change(nvml={"1.pcie_width": 8, "2.nvlink0": 0}, files={f"{PORT}/state": "1: DOWN"})
    assert node.check()["status"] == "warn"
    node.change(nvml={"sys.count": 7})
    assert node.check()["status"] == "fail"


def test_a_roce_port_needs_a_routable_gid(make_node):
    node = make_node("hgx-h100-roce")
    node.learn()
    node.change(remove=[f"{PORT}/gids/3"])
    assert found(node.check()) == [("roce-gid", "fail config", "mlx5_3")]


def test_an_efa_port_is_judged_by_its_counters(node):
    node.config.write_text('[profiles.p.ports.efa]\nnames = ["mlx5_3"]\nlink_layer = "efa"\n')
    node.change(files={f"{PORT}/link_layer": "Unknown", f"{PORT}/hw_counters/rx_drops": 9000})
    assert node.check()["findings"] == []
    node.change(files={f"{PORT}/hw_counters/rx_drops": 9500})
    assert found(node.check()) == [("efa", "warn none", "mlx5_3")]


def test_bonds_and_plain_interfaces(node):
    node.configure('[profiles.p]\nbonds = { bond0 = 2 }\ninterfaces = ["eth7"]\n')
    bond = {"sys/class/net/bond0/operstate": "up", "sys/class/net/bond0/bonding/slaves": "eth1 eth7"}
    node.change(files=bond)
    assert node.check()["findings"] == []
    node.change(files={"sys/class/net/eth7/operstate": "down"})
    assert found(node.check()) == [("interface", "fail recheck", "eth7"), ("bond", "fail recheck", "bond0")]


def test_gpudirect_needs_peermem_or_dmabuf(learnt):
    learnt.change(remove=["sys/module/nvidia_peermem/*"])
    assert learnt.check()["findings"] == []
    learnt.change(files={"proc/sys/kernel/osrelease": "5.4.0"})
    assert found(learnt.check()) == [("gpudirect", "fail config", None)]


def test_acs_is_read_from_the_bridge_above_a_gpu(node):
    node.configure('[profiles.p]\nacs = "off"\n')
    bridge, bus = "0000:29:00.0", node.root / PCI
    (node.root / "sys/devices" / bridge).mkdir()
    (bus / GPU1).rename(node.root / "sys/devices" / bridge / GPU1)
    (bus / GPU1).symlink_to(f"../../../devices/{bridge}/{GPU1}")
    (bus / bridge).symlink_to(f"../../../devices/{bridge}")
    for control, expected in ((0, []), (0x1D, [("acs", "fail config", None)])):
        (bus / bridge / "config").write_bytes(bytes(0x100) + bytes([0x0D, 0, 1, 0, 0x5F, 0, control, 0]))
        assert found(node.check()) == expected


def test_a_required_mount(node):
    node.configure('mounts = ["/"]\n')
    assert node.check()["findings"] == []
    node.configure('mounts = ["/etc"]\n')
    assert found(node.check()) == [("mounts", "fail recheck", "/etc")]
