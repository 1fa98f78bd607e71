"""Simulated trays of NVL72 racks: each fault, and each healthy thing that looks like one."""

import re
import xml.etree.ElementTree as ElementTree

import pytest

from slurm_gpucheck.demo.simulated import trays
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.results import Report
from tests.node.test_vendors import NOTE_IMPORTS
from tests.support.trays import far_end_xid, verdict_of

DOMAIN = "00000001-0000-0000-0000-000000000001.32766"
XID = "NVRM: Xid (PCI:0018:06:00): {}, {} {} XC0 i0 Link 03 ({:#010x} {:#010x} 0x00000000 0x00000000)"


@pytest.mark.parametrize("kind", ["gb200", "gb300"])
def test_a_healthy_tray_passes_with_no_config_its_profile_and_a_learnt_one(make_tray, kind):
    tray = make_tray(kind)
    assert tray.judge().findings == ()
    assert tray.judge(f'profile = "{kind}"').findings == ()
    tray.learn()
    assert "c2c_links = 5" in tray.profile
    assert not re.search("fabric_manager|00000001|imex|pcie_width = 16\\nnvlinks", tray.profile)
    tray.change(nvml={"*.clique": 9, "*.cluster_uuid": "ab" * 16})  # its twin in another rack
    assert tray.check()["status"] == "pass"
    tray.change(remove=["sys/bus/pci/devices/00??:[b0][26]:00.0/*"], nvml={"sys.count": 0})
    assert "of 4 GPUs" in tray.judge(f'profile = "{kind}"').reason


@pytest.mark.samples
@pytest.mark.parametrize(("kind", "model"), [("gb200", trays.GB200), ("gb300", trays.GB300)])
def test_the_simulated_trays_have_the_figures_of_the_captures(samples, make_tray, kind, model):
    path = samples.parent / f"field-data/nvl72/nvidia-smi-qx-{kind}-first-gpu.xml"
    real = ElementTree.parse(path).find("gpu")
    gpu = make_tray(kind).inventory().gpus[0]
    assert (gpu.name, gpu.serial) == (real.findtext("product_name"), real.findtext("serial"))
    assert real.get("id").endswith(gpu.address)
    assert f"{model['pci_device_id']:X}" == real.findtext("pci/pci_device_id")
    assert f"{gpu.memory_bytes >> 20} MiB" == real.findtext("fb_memory_usage/total")
    assert f"{gpu.power_limit:.2f} W" == real.findtext("gpu_power_readings/current_power_limit")
    assert f"{gpu.margin} C" == real.findtext("temperature/gpu_temp_tlimit")
    assert gpu.domain == f"{real.findtext('fabric/clusterUuid')}.{real.findtext('fabric/cliqueId')}"
    tags = ("chassis_serial_number", "slot_number", "tray_index")
    assert list(gpu.place.values())[:3] == [real.findtext(f"platformInfo/{tag}") for tag in tags]


FAULTS = {
    "degraded": ({"1.fabric_health": 0x1A9, "1.fabric_summary": 3}, "warn inspect", "degraded"),
    "limited capacity": ({"1.fabric_summary": 3}, "warn inspect", "degraded"),
    "route recovery": ({"1.fabric_health": 0x1A6}, "fail recheck", "is recovering"),
    "route unhealthy": (
        {"1.fabric_health": 0x19A, "1.fabric_summary": 2},
        "fail reset",
        "route is unhealthy",
    ),
    "access timeout": ({"1.fabric_health": 0x16A}, "fail reset", "access timeout"),
    "chassis serial": ({"1.fabric_health": 0x3AA, "1.fabric_summary": 2}, "fail config", "chassis serial"),
    "GPU state": ({"1.fabric_health": 0x8AA, "1.fabric_summary": 0}, "fail config", "invalid GPU state"),
    "too few links": ({"1.fabric_health": 0x5AA, "1.fabric_summary": 2}, "fail inspect", "too few links"),
    "no partition": ({"1.fabric_health": 0x61AA}, "fail config", "no partition"),
    "manager gone": ({"*.fabric_health": 0x91AA}, "warn inspect", "rack's fabric manager"),
    "all seven fields good": ({"*.fabric_health": 0x51AA}, "pass none", ""),
    "no field supported": ({"*.fabric_health": 0, "*.fabric_summary": 0}, "pass none", ""),
    "failed start": ({"*.fabric_state": 2, "*.cluster_uuid": "0" * 32}, "fail config", "in progress"),
    "one GPU in another clique": ({"2.clique": 7}, "fail config", "GPU2 is in 00000001-"),
    "one GPU in another cluster": ({"0.cluster_uuid": "00" * 15 + "02"}, "fail config", "GPU0 is in 0000"),
    "its domain is gone": ({"*.cluster_uuid": "0" * 32}, "fail config", f"was in {DOMAIN}"),
    "the whole node has a new clique": ({"*.clique": 7}, "pass none", ""),
    "a C2C link down": ({"3.c2c_link2": 0}, "fail reboot", "GPU3 4 of 5 C2C links up (0019:06:00.0)"),
    "C2C switched off": ({"3.c2c": 0, "3.c2c_count": "!3"}, "fail reboot", "0 of 5 C2C"),
    "C2C saves power": ({"*.c2c_power?": 1}, "pass none", ""),
    "C2C replays": ({"0.c2c_replay1": 5000}, "warn none", "C2C replays: 5,000"),
    "a few C2C replays": ({"0.c2c_replay1": 5}, "pass none", ""),
    "recoveries": ({"2.nvlink_recover[ei]*s7": 505, "2.nvlink_recovered7": 505}, "warn none", "link 7: 505"),
    "a failed recovery": (
        {"2.nvlink_unrecovered4": 1},
        "warn none",
        "failed NVLink recoveries, most on link 4",
    ),
    "symbol errors": ({"2.nvlink_symbol9": 900}, "warn none", "symbol errors, most on link 9"),
    "a high error rate": (
        {"2.nvlink_effective_rate5": 0x309},
        "warn inspect",
        "5 has a bit error rate of 3e-09",
    ),
    "a low error rate": ({"2.nvlink_effective_rate5": 0x30F}, "pass none", ""),
    "a narrow PCIe link, which carries little": ({"*.pcie_width": 1}, "pass none", ""),
    "links asleep": ({"*.nvlink[0-9]": 2}, "pass none", ""),
    "links down": ({"*.nvlink1[45]": 0}, "fail reset", "; far end 14,15 [nvlink]"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_faults_and_their_look_alikes(tray, case):
    nvml, verdict, words = FAULTS[case]
    assert tray.judge().findings == ()
    tray.change(nvml=nvml)
    report = tray.judge("[gate]\ndebounce = 1\nconfirm_samples = 1")
    assert verdict_of(report) == verdict, report.reason
    assert words in report.reason


def test_a_recovery_that_passes_drains_nothing(tray):
    tray.change(nvml={"1.fabric_health": 0x16A})
    assert [tray.judge().status for _ in range(2)] == ["warn", "warn"]
    tray.repair()
    assert tray.judge().status == "pass"


def test_slow_recoveries_add_up_over_a_day_and_old_ones_say_nothing(tray):
    tray.change(nvml={"0.nvlink_recovered3": 505})
    assert tray.judge().status == "pass"
    tray.wait(80_000)
    tray.change(nvml={"0.nvlink_recovered3": 545})
    assert "NVLink recoveries, most on link 3: 40 in 24 h" in tray.judge().reason


def test_a_link_down_on_an_hgx_board_is_that_nodes_own(make_tray):
    board = make_tray("hgx-h100")
    assert board.judge().domain == ""
    board.change(nvml={"*.nvlink1[45]": 0, "3.clique": 5})
    assert {(f.check, f.far_end) for f in board.judge().findings} == {("nvlink", None)}


def test_the_hosts_pages_in_a_gpu_are_no_leak(tray):
    meminfo = "sys/devices/system/node/node10/meminfo"
    tray.change(nvml={"1.memory_used": 60 << 30})
    assert "61,440 MiB in use by no process" in tray.judge(phase="deep").reason
    tray.change(files={meminfo: tray.node.files[meminfo] + f"\nNode 10 FilePages: {60 << 20} kB"})
    assert tray.judge(phase="deep").status == "pass"


def test_memory_rules_count_the_hosts_own_memory(tray):
    tray.learn()
    whole = int(tray.node.files["proc/meminfo"].split()[1])
    as_nhc_has_it = f'[[host.memory]]\nmin_total = "{whole}K"\nmax_total = "{whole}K"'
    assert tray.judge(as_nhc_has_it).status == "pass"

    def with_memory(kib):
        tray.change(files={"proc/meminfo": f"MemTotal: {kib} kB\nMemAvailable: {kib} kB"})
        return tray.judge(tray.profile)

    assert "expected at least" in with_memory(whole - 200_000_000).reason  # less than one GPU has
    tray.change(files={"sys/devices/system/node/has_memory": "0-1"})  # the driver's CDMM mode
    assert with_memory(980_000_000).status == "pass"


def cause(number, low_bits=0x1C6):
    return XID.format(149, "NETIR_LINK_EVT", "Fatal", number << 20 | low_bits, 0)


XIDS = [
    (
        cause(33),
        "fail reset",
        "on link 3, cause 33: the switch at the far end (0018:06:00.0); far end 3 [xid]",
    ),
    (cause(21, 0x11).replace("EVT", "DOWN"), "fail reset", "; far end 3"),
    (cause(4), "fail reset", "cause 4: signal integrity (0018:06:00.0) [xid]"),
    (cause(63), "fail reset", "cause 63 (0018"),
    (cause(38), "pass none", ""),
    (cause(40, 0x11).replace("0x00000000)", "...)"), "pass none", ""),
    (cause(4).replace("149,", "149, pid=7, name=A Nonfatal XC0,"), "fail reset", "cause 4"),
    (XID.format(149, "NETIR_MFDE_EVENT", "Fatal", 0x246, 3), "pass none", ""),
    (XID.format(149, "NETIR_MFDE_EVENT", "Fatal", 0x246, 4), "fail reset", "NETIR_MFDE_EVENT"),
    (XID.format(149, "NETIR", "Fatal", 38 << 20, 0), "fail reset", "NETIR fatal"),
    (XID.format(144, "SAW_MVB", "Fatal", 33 << 20, 2), "fail reset", "SAW_MVB fatal on link 3 (0018"),
    (XID.format(146, "TLW_RX_PIPE0", "Nonfatal", 0x143, 1), "pass none", ""),
    (XID.format(145, "RLW_REMAP", "Nonfatal", 0x82, 0x20), "warn none", "an echo"),
    (XID.format(145, "RLW_REMAP", "Nonfatal", 0x82, 0x100), "pass none", ""),
    (XID.format(150, "MSE_WATCHDOG", "Fatal", 0, 0), "fail reset", "MSE_WATCHDOG"),
    ("NVRM: Xid (PCI:0018:06:00): 147, a Fatal error in a new form", "fail reset", "TREX error: fatal"),
]


@pytest.mark.parametrize(("line", "verdict", "words"), XIDS)
def test_xids_by_unit_severity_and_cause(tray, line, verdict, words):
    tray.log(line)
    report = tray.judge()
    assert verdict_of(report) == verdict
    assert words in report.reason
    assert all(finding.message.startswith("GPU2 ") for finding in report.findings)


@pytest.mark.samples
def test_each_real_xid_line(samples, make_tray):
    lines = (samples.parent / "field-data/nvl72/xid-145-149.txt").read_text().splitlines()
    verdicts = {
        "RLW_SRC_TRACK": "warn none",
        "RLW_RXPIPE": "pass none",
        "NETIR_BER_EVENT": "warn none",
        "NETIR": "fail reset",
        "NETIR_LINK_EVT": "fail reset",
    }
    tray = make_tray("gb300")
    for line in lines:
        tray.reboot()
        tray.log(line.replace(":01:00)", ":06:00)"))
        report = tray.judge()
        assert verdict_of(report) == verdicts[re.search(r"(\w+) +(Fatal|Nonfatal)", line)[1]], line
        assert ("; far end" in report.reason) == ("(0x021" in line), line


def test_an_echo_follows_its_xid_154(tray):
    tray.log(
        XID.format(145, "RLW_SRC_TRACK", "Nonfatal", 0x40868E2, 8),
        "NVRM: Xid (PCI:0018:06:00): 154, GPU recovery action changed to 0x4 (Drain and Reset)",
    )
    assert verdict_of(tray.judge()) == "fail reset"


def test_a_far_end_xid_stays_until_its_link_has_come_up_again(tray):
    tray.log(far_end_xid("0008:06:00", 14))
    assert [tray.judge().status for _ in range(2)] == ["fail", "fail"]
    tray.change(nvml={"0.nvlink14": 0})
    assert tray.judge().status == "fail"
    tray.repair()
    assert tray.judge().status == "pass"
    tray.wait(60)
    tray.log(far_end_xid("0008:06:00", 14))
    assert tray.judge().status == "fail"


def test_the_far_end_survives_slurm_and_no_text_can_claim_it(tray):
    tray.log(far_end_xid("0008:06:00", 14), far_end_xid("0009:06:00", 15))
    report = Report.from_json(tray.check())
    assert Reason.parse(report.reason).far_end == (14, 15)
    assert Reason.parse(str(Reason("reset", "x", "fabric", ("xid",), far_end=()))).far_end == ()
    assert Reason.parse(str(Reason("reset", "name; far end 1", "xid"))).far_end is None
    tray.change(nvml={"3.remap_failed": 1})
    assert Reason.parse(tray.judge().reason).far_end is None


def test_a_saved_tray_is_judged_alike(tray, tmp_path):
    tray.judge()
    tray.change(nvml={"3.c2c_link2": 0, "2.clique": 7})
    tray.gpucheck("check", "--save", tmp_path / "saved.json")
    replayed = tray.gpucheck("check", "--replay", tmp_path / "saved.json", "--json").stdout
    assert "4 of 5 C2C" in replayed and "others here in" in replayed


def test_a_healthy_prolog_calls_no_slurm_and_only_a_tray_loads_the_racks_readers(make_tray):
    def imports(kind):
        node = make_tray(kind)
        (node.folder / "sitecustomize.py").write_text(NOTE_IMPORTS.format(log=node.folder / "imports"))
        job = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0,1,2,3"}
        assert node.hook("prolog", PYTHONPATH=str(node.folder), **job).stdout == ""
        names = (node.folder / "imports").read_text().split()
        assert not [name for name in names if name.startswith("slurm_gpucheck.slurm")]
        return [name for name in names if re.search("superchip|imex|nvlink5", name)]

    assert imports("gb200") and not imports("hgx-h100")
