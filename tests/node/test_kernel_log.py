"""Kernel messages, each fault beside the look-alikes that must not drain. The verdicts are model-labelled."""

import pytest

from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.results import Report
from slurm_gpucheck.model.snapshot import PciDevice, Snapshot
from slurm_gpucheck.node.log_tracking import read_log
from slurm_gpucheck.probes import kmsg

BUS = (
    PciDevice("0000:9a:00.0", "gpu", "2330"),
    PciDevice("0000:9b:00.0", "gpu", "20b2"),
    PciDevice("0000:02:00.0", "gpu", "1b82", excluded=True),
)
NVLINK = "NVRM: Xid (PCI:0000:{}:00): 74, pid=7, name=x, NVLink: fatal error detected on link 14({})"
ZEROS = ", 0x0" * 6
RECOVERY = "NVRM: Xid (PCI:0000:9a:00): 154, GPU recovery action changed from 0x0 (None) to {}"
NETIR = "NVRM: Xid (PCI:0000:9a:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 14 ({} 0x00000000 0x00000000)"
MLX5 = "mlx5_core 0000:63:00.0: print_health_info:431:(pid 0): "
SYNDROME = f"{MLX5}synd 0x1: firmware internal error"
DEAD_DRIVE = "nvme nvme4: Disabling device after reset failure: -19"
LOCKUP = "watchdog: BUG: soft lockup - CPU#{} stuck for {}s! [mksquashfs:4100]"
REPORT = "{1}[Hardware Error]: "
OOPS, IN_UVM = "Oops: Oops: 0000 [#1] SMP NOPTI", "RIP: 0010:uvm_hmm_unregister_gpu+0x51/0x3a0 [nvidia_uvm]"
IN_CORE = "RIP: 0010:mutex_lock+0x1/0x30"


def firmware_report(severity, section="memory error"):
    return [f"{REPORT}event severity: {severity}", f"{REPORT}  section_type: {section}"]


CASES = {
    "Xid 74, harmless bits": ("warn", [NVLINK.format("9a", f"0x40800001{ZEROS}")]),
    "Xid 74, another bit": ("fail reset", [NVLINK.format("9a", f"0x3{ZEROS}")]),
    "Xid 74, another register": ("fail reset", [NVLINK.format("9a", "0x1, 0x0, 0x4, 0x0, 0x0, 0x0, 0x0")]),
    "Xid 74, no registers": ("fail reset", ["NVRM: Xid (PCI:0000:9a:00): 74, NVLink: fatal error"]),
    "Xid 74, not Hopper": ("fail reset", [NVLINK.format("9b", f"0x1{ZEROS}")]),
    "Xid 154, new words": ("fail reset", [RECOVERY.format("0x1 (PF FLR)")]),
    "Xid 154, new words for a reboot": ("fail reboot", [RECOVERY.format("0x2 (OS Reboot)")]),
    "Xid 154, none": ("pass", [RECOVERY.format("0x0 (None)")]),
    "Xid 154, peer traffic": ("warn", [RECOVERY.format("0x3 (Drain P2P)")]),
    "Xid 154, IMEX": ("warn", [RECOVERY.format("0x5 (Recover IMEX Domain)")]),
    "Xid 149, cause 33": ("fail reset", [NETIR.format("0x0215c5c6")]),
    "Xid 149, cause 38": ("pass", [NETIR.format("0x026001c6")]),
    "Xid 149, cause 40": ("pass", [NETIR.format("0x02800011")]),
    "Xid 167": ("fail reset", ["NVRM: Xid (PCI:0000:9a:00): 167, pid=7, name=x, timeout"]),
    "a card that is not for jobs": ("warn", ["NVRM: GPU 0000:02:00.0: RmInitAdapter failed! (0x62:0x40:1)"]),
    "off the bus, in three records": (
        "fail reboot",
        ["NVRM: The NVIDIA GPU 0000:9a:00.0", "NVRM: (PCI ID: 10de:2330)", "NVRM: fallen off the bus and"],
    ),
    "reset required, with no Xid": (
        "fail reset",
        ["NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED]"],
    ),
    "another assertion": ("pass", ["NVRM: nvAssertFailedNoLog: Assertion failed: 0 @ kernel_gsp.c:1476"]),
    "a missed heartbeat alone": ("pass", ["NVRM: GPU0 _kgspRpcRecvPoll: GSP RM heartbeat timed out"]),
    "mlx5, an error": (
        "fail reboot",
        [f"{MLX5}Health issue observed, firmware internal error, severity(3) ERROR:", SYNDROME],
    ),
    "mlx5, a notice": (
        "warn",
        [f"{MLX5}Health issue observed, firmware internal error, severity(5) NOTICE:", SYNDROME],
    ),
    "mlx5, no severity": ("fail reboot", [SYNDROME]),
    "mlx5, a weak slot": ("warn", [f"{MLX5}Detected insufficient power on the PCIe slot (27W)."]),
    "a dead drive": ("fail inspect", [DEAD_DRIVE]),
    "a failed array": ("fail inspect", ["md/raid0md0: Disk failure on nvme4n1p1 detected, failing array."]),
    "half a mirror": ("warn", [DEAD_DRIVE, "md/raid1:md0: Disk failure on nvme4n1p1, disabling device."]),
    "a drive that carries on": ("warn", ["nvme nvme4: I/O tag 22 QID 0 timeout, reset controller"]),
    "ext4": ("fail inspect", ["EXT4-fs (dm-0): Remounting filesystem read-only"]),
    "XFS": ("fail inspect", ["XFS (md0): Log I/O Error (0x2) detected at xlog.  Shutting down filesystem."]),
    "btrfs": ("fail inspect", ["BTRFS info (device sda2: state E): forced readonly"]),
    "a job's image": ("pass", ["EXT4-fs (loop3): Remounting filesystem read-only"]),
    "read-only on purpose": ("pass", ["EXT4-fs (md0): re-mounted 1f2e ro. Quota mode: none."]),
    "a lockup that goes on": ("fail reboot", [LOCKUP.format(18, seconds) for seconds in (26, 52, 78)]),
    "a lockup of days": ("fail reboot", [LOCKUP.format(18, 302400)]),
    "short lockups": ("warn", [LOCKUP.format(18, 22)] * 4),
    "a paused guest": ("warn", [LOCKUP.format(cpu, 140) for cpu in range(4)]),
    "uncorrected memory": ("fail inspect", firmware_report("recoverable")),
    "corrected memory": ("pass", firmware_report("corrected")),
    "a recoverable error elsewhere": ("pass", firmware_report("recoverable", "PCIe error")),
    "a poisoned page": (
        "fail inspect",
        ["Memory failure: 0xe1: recovery action for dirty LRU page: Recovered"],
    ),
    "a page retired in time": (
        "pass",
        [
            *firmware_report("corrected"),
            "Memory failure: 0xe1: recovery action for free buddy page: Recovered",
        ],
    ),
    "an oops in the driver": ("fail reboot", [OOPS, IN_UVM]),
    "an oops under the driver": ("fail reboot", [OOPS, IN_CORE, " os_acquire_mutex+0x35/0x40 [nvidia]"]),
    "an oops elsewhere": ("warn", [OOPS, "Modules linked in: nvidia(O)", IN_CORE, " ? f+0x1/0x2 [nvidia]"]),
    "a warning in the driver": ("pass", ["WARNING: CPU: 3 PID: 7 at uvm.c:1 f+0x1/0x2 [nvidia_uvm]", IN_UVM]),
    "a program's segfault": ("pass", ["python[4100]: segfault at a8 ip 7f sp 7ffc error 4 in libcuda.so.1"]),
    "a program's protection fault": ("pass", ["traps: python[4100] general protection fault ip:7f sp:7ffc"]),
}


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCHECK_ROOT", str(tmp_path))
    (tmp_path / "dev").mkdir()

    def report(lines):
        (tmp_path / "dev/kmsg").write_text("".join(f"4,{n},1,-;{line}\n" for n, line in enumerate(lines)))
        node = Snapshot("n1", "periodic", pci=BUS, kernel=read_log().log)
        return Report("n1", tuple(Runner(Config()).judge(node, Profile())))

    return report


@pytest.mark.parametrize(("verdict", "lines"), CASES.values(), ids=CASES)
def test_a_message_gets_its_verdict(judge, verdict, lines):
    report = judge(lines)
    assert f"{report.status} {report.action}".startswith(verdict), report.reason


def test_one_pcie_error_is_not_counted_for_each_of_its_lines(judge):
    received = "pcieport 0000:00:04.0: AER: Uncorrected (Fatal) error message received from 0000:9a:00.0"
    report = judge(
        [received, "nvidia 0000:9a:00.0: AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=x"]
    )
    assert report.reason == "gpucheck: reboot 0000:9a:00.0 fatal PCIe error logged [aer]"


def test_a_log_that_is_not_read_to_its_end_is_no_pass(judge, monkeypatch):
    monkeypatch.setattr(kmsg, "MAX_SECONDS", 0)
    report = judge(["NVRM: Xid (PCI:0000:9a:00): 79, GPU has fallen off the bus."])
    assert report.status == "unknown" and "not read to its end" in report.reason
