"""Each fault of a simulated AMD node, and each look-alike. The verdicts are model-labelled."""

import shutil

import pytest

from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.demo.simulated import amd
from slurm_gpucheck.demo.simulated.amd import NOT_GIVEN, metrics

GPU = 2  # the one that every case changes
DEVICE = f"amdgpu {amd.ADDRESSES[GPU]}: "
HWMON = f"hwmon/hwmon{GPU + 2}"
KFD_NODE = f"{amd.KFD}/topology/nodes/{GPU + 2}"
SIX_LINKS = "01 01 00 01 01 01 01 00"


def file(name, content):
    return lambda node: node.set(GPU, {name: content})


def measured(**values):
    return file("gpu_metrics", metrics(**values))


def logged(*lines):
    """As the driver prints most lines."""
    return lambda node: node.log(*(f"{DEVICE}amdgpu: {line}" for line in lines))


def ras_logged(*lines):
    return lambda node: node.log(*(f"{DEVICE}{{3}}{line}" for line in lines), prefix=6)


def both(*plants):
    def plant_all(node):
        for plant in plants:
            plant(node)

    return plant_all


def removed(*patterns):
    return lambda node: node.change(remove=patterns)


def everywhere(name, content):
    return lambda node: node.change(files={f"{amd.folder(gpu)}/{name}": content for gpu in range(8)})


def bad_pages(flags):
    lines = (f"0x{page:08x} : 0x00001000 : {flag}" for page, flag in enumerate(flags))
    return file("ras/gpu_vram_bad_pages", "\n".join(lines))


def with_aca(umc):
    return both(
        removed("*_err_count"), everywhere("ras/aca_umc", "ue: 0\nce: 0\nde: 0"), file("ras/aca_umc", umc)
    )


def throttled(cause, share):
    ticks = [1_010_000, 0, 0, 0, 0, 0]
    ticks[1 + ["prochot", "ppt", "socket", "vr", "hbm"].index(cause)] = int(10_000 * share)
    return measured(ticks=ticks)


def fewer_compute_units(node):
    name = f"{KFD_NODE}/properties"
    node.change(files={name: node.node.files[name].replace("1216", "1064")})


def lower_threshold(node):
    node.change(files={"sys/module/amdgpu/parameters/bad_page_threshold": 10})


def older_driver(node):
    node.change(files={"sys/module/amdgpu/version": "6.7.0"})


def later(seconds):
    return lambda node: node.wait(seconds)


UE = "socket: 2, die: 1, {} uncorrectable hardware errors detected in {} block"
HANG = (
    "qcm fence wait loop timeout expired",
    "The cp might be in an unrecoverable state due to an unsuccessful",
)
RESET = ("GPU reset begin!. Source:  3", "GPU reset succeeded, trying to resume", "GPU reset(1) succeeded!")
THROTTLED = "WARN: GPU is throttled, expect performance decrease. {}."
LOST_GPU = (f"{amd.folder(GPU)}/*", f"{KFD_NODE}/*")

# By name: the check, its verdict, the GPU that it names, and the fault.
FAULTS = {
    "gone from the bus": ("gpu-count", "fail reboot", None, removed(*LOST_GPU)),
    "not in KFD": ("gpu-count", "fail reboot", None, removed(f"{KFD_NODE}/*")),
    "with no driver": ("gpu-count", "fail reboot", None, removed(f"{amd.folder(GPU)}/driver")),
    "the module is not loaded": (
        "driver",
        "fail config",
        None,
        removed("*/driver", "*kfd*", "sys/module/amd*"),
    ),
    "the module took no GPU": ("driver", "fail reboot", None, removed("*/driver", "*kfd*")),
    "a dead link": ("gpu-lost", "fail reboot", GPU, file("current_link_width", 63)),
    "counts that cannot be read": (
        "gpu-lost",
        "unknown none",
        GPU,
        file("ras/umc_err_count", "Query currently inaccessible"),
    ),
    "metrics that are refused": (
        "gpu-lost",
        "unknown none",
        GPU,
        both(removed(f"{amd.folder(GPU)}/gpu_metrics"), file("gpu_metrics/x", 0)),
    ),
    "an error in memory": ("amd-ras", "fail reset", GPU, file("ras/umc_err_count", "ue: 1\nce: 0\nde: 0")),
    "an error in another block": ("amd-ras", "fail reset", GPU, file("ras/sdma_err_count", "ue: 2\nce: 0")),
    "an error on a link": ("amd-ras", "fail reset", GPU, file("ras/xgmi_wafl_err_count", "ue: 1\nce: 0")),
    "an error under ACA": ("amd-ras", "fail reset", GPU, with_aca("ue: 1\nce: 0\nde: 0")),
    "an error counted and logged": (
        "amd-ras",
        "fail reset",
        GPU,
        both(
            file("ras/umc_err_count", "ue: 1\nce: 0\nde: 0"),
            ras_logged(UE.format("1 new", "umc"), UE.format(1, "total in umc")),
        ),
    ),
    "a new error logged": ("amd-ras", "fail reset", GPU, ras_logged(UE.format("1 new", "gfx"))),
    "an older driver's error": (
        "amd-ras",
        "fail reset",
        GPU,
        logged("3 uncorrectable hardware errors detected in umc block"),
    ),
    "a total above the count": ("amd-ras", "fail reset", GPU, ras_logged(UE.format(1, "total in umc"))),
    "poison used": (
        "amd-ras",
        "fail reset",
        GPU,
        ras_logged("poison is consumed by client 12, kick off gpu"),
    ),
    "a reset for poison": (
        "amd-ras",
        "fail reset",
        GPU,
        logged("GPU reset for gfx RAS poison consumption is issued!"),
    ),
    "poison counted": (
        "amd-ras",
        "fail reset",
        None,
        everywhere("ras/event_state", amd.event_state((0, 0, 1))),
    ),
    "a fatal error counted": (
        "amd-ras",
        "fail reboot",
        GPU,
        file("ras/event_state", amd.event_state((1, 0, 0))),
    ),
    "a deferred error": ("amd-ras", "warn none", GPU, file("ras/umc_err_count", "ue: 0\nce: 0\nde: 1")),
    "a deferred error logged": (
        "amd-ras",
        "warn none",
        GPU,
        ras_logged("1 new deferred hardware errors detected in umc block"),
    ),
    "poison made and counted": (
        "amd-ras",
        "warn none",
        None,
        everywhere("ras/event_state", amd.event_state((0, 1, 0))),
    ),
    "poison made": ("amd-ras", "warn none", GPU, ras_logged("Poison is created")),
    "many corrected errors": (
        "ecc-rate",
        "warn none",
        GPU,
        file("ras/umc_err_count", "ue: 0\nce: 5000\nde: 0"),
    ),
    "ECC off": ("ecc-mode", "fail config", GPU, file("ras/features", "feature mask: 0x0")),
    "a page pending": ("amd-bad-pages", "fail reset", GPU, bad_pages("RRP")),
    "a page not retired": ("amd-bad-pages", "fail inspect", GPU, bad_pages("F")),
    "an older driver's false flag": (
        "amd-bad-pages",
        "warn inspect",
        GPU,
        both(older_driver, bad_pages("FF")),
    ),
    "many bad pages": ("amd-bad-pages", "warn none", GPU, bad_pages("R" * 128)),
    "too many bad pages": ("amd-bad-pages", "fail rma", GPU, bad_pages("R" * 2000)),
    "the site's own threshold": (
        "amd-bad-pages",
        "fail rma",
        GPU,
        both(lower_threshold, bad_pages("R" * 10)),
    ),
    "the threshold reached": (
        "amd-bad-pages",
        "fail rma",
        GPU,
        logged("Saved bad pages 176 reaches threshold value 128"),
    ),
    "the threshold passed": (
        "amd-bad-pages",
        "fail rma",
        GPU,
        logged("RAS records:200 exceed threshold:128"),
    ),
    "the threshold near": (
        "amd-bad-pages",
        "warn none",
        GPU,
        logged("RAS records:120 exceeds 90% of threshold:128"),
    ),
    "a fatal error": (
        "amd-log",
        "fail reboot",
        GPU,
        ras_logged("uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!"),
    ),
    "a failed reset": ("amd-log", "fail reboot", GPU, logged(*HANG, RESET[0], "GPU reset(2) failed")),
    "a failed ASIC reset": (
        "amd-log",
        "fail reboot",
        GPU,
        logged("ASIC reset failed with error, -62 for drm dev"),
    ),
    "a reset's error": ("amd-log", "fail reboot", GPU, logged("GPU reset end with ret = -110")),
    "lost": ("amd-log", "fail reboot", GPU, logged("device lost from bus!")),
    "dead firmware": ("amd-log", "fail reboot", GPU, logged("SMU: response:0xFFFFFFFF for index:18")),
    "a failed start": ("amd-log", "fail reboot", GPU, logged("Fatal error during GPU init")),
    "a block that does not start": (
        "amd-log",
        "fail reboot",
        None,
        lambda node: node.log(
            "[drm:amdgpu_device_ip_init [amdgpu]] *ERROR* hw_init of IP block <psp> failed -22"
        ),
    ),
    "no hive joined": (
        "amd-log",
        "fail reboot",
        GPU,
        logged("XGMI: Failed to add node 2, hive 0xab ret: -22"),
    ),
    "too hot": (
        "amd-log",
        "fail inspect",
        GPU,
        logged("ERROR: GPU over temperature range(SW CTF) detected!"),
    ),
    "far too hot": (
        "amd-log",
        "fail inspect",
        GPU,
        logged("ERROR: GPU HW Critical Temperature Fault(aka CTF) detected!"),
    ),
    "a job's bad address": (
        "amd-log",
        "warn none",
        GPU,
        logged("[gfxhub0] no-retry page fault (src_id:0 ring:24)"),
    ),
    "a reset that succeeded": ("amd-reset", "fail recheck", GPU, logged(*HANG, *RESET)),
    "a reset under way": ("amd-reset", "fail recheck", GPU, logged(*RESET[:2])),
    "a reset that never ends": ("amd-reset", "fail reboot", GPU, both(logged(*RESET[:2]), later(600))),
    "a hang with no reset": (
        "amd-reset",
        "warn none",
        GPU,
        logged("ring sdma0 timeout, signaled seq=309, emitted seq=313", "Ring sdma0 reset succeeded"),
    ),
    "a crash in the driver": (
        "kernel-oops",
        "fail reboot",
        "amdgpu",
        lambda node: node.log("Oops: 0000 [#1] SMP", "RIP: 0010:amdgpu_vm_fini+0x2a/0x4f0 [amdgpu]"),
    ),
    "a link down": ("amd-xgmi", "fail reset", GPU, measured(links=(NOT_GIVEN, 1, 1, 0, 1, 1, 1, 1))),
    "a link disabled": (
        "amd-xgmi",
        "fail reset",
        GPU,
        measured(revision=8, links=(NOT_GIVEN,) * 2 + (1,) * 6),
    ),
    "every link down": ("amd-xgmi", "fail reset", GPU, measured(links=(NOT_GIVEN,) + (0,) * 7)),
    "a link never found": (
        "amd-xgmi",
        "fail reset",
        GPU,
        both(measured(revision=5), file("xgmi_num_links", SIX_LINKS)),
    ),
    "another hive": ("amd-xgmi", "fail reboot", GPU, file("xgmi_hive_info/xgmi_hive_id", 5)),
    "narrow links": ("amd-xgmi", "warn reset", GPU, measured(xgmi=(8, 32))),
    "link errors": ("amd-link-errors", "warn none", GPU, file("ras/xgmi_wafl_err_count", "ue: 0\nce: 500")),
    "PCIe rollovers": ("amd-link-errors", "warn none", GPU, measured(pcie_errors=(0, 8, 2))),
    "narrow PCIe on the bus": ("pcie-width", "fail inspect", GPU, file("current_link_width", 8)),
    "narrow PCIe in revision 1.5": ("pcie-width", "fail inspect", GPU, measured(revision=5, pcie=(8, 320))),
    "narrow PCIe in revision 1.6": ("pcie-width", "fail inspect", GPU, measured(revision=6, pcie=(8, 320))),
    "slow PCIe": ("amd-pcie-speed", "fail inspect", GPU, measured(pcie=(16, 160))),
    "PCIe replays": ("pcie-replays", "warn none", GPU, measured(pcie_errors=(0, 500, 0))),
    "PCIe replays in sysfs": ("pcie-replays", "fail inspect", GPU, file("pcie_replay_count", 20_000)),
    "hot": ("temperature", "fail inspect", GPU, file(f"{HWMON}/temp2_input", 101_000)),
    "hot memory": ("temperature", "fail inspect", GPU, measured(temperatures=(60, 106))),
    "a low power cap": ("power-limit", "warn config", GPU, file(f"{HWMON}/power1_cap", 500_000_000)),
    "throttled by heat": ("amd-throttle", "warn none", GPU, throttled("hbm", 0.9)),
    "a moment of PROCHOT": ("amd-throttle", "warn none", GPU, throttled("prochot", 0.1)),
    "throttling logged": ("amd-throttle", "warn none", GPU, logged(THROTTLED.format("PPT and VR"))),
    "another partition mode": ("amd-partition", "fail config", GPU, file("current_compute_partition", "CPX")),
    "another memory mode": ("amd-partition", "fail config", GPU, file("current_memory_partition", "NPS4")),
    "fewer compute units": ("amd-capacity", "warn inspect", GPU, fewer_compute_units),
    "less memory": ("amd-capacity", "warn inspect", GPU, file("mem_info_vram_total", 180 << 30)),
}


def display_card(node):
    node.node.pci("0000:c1:00.0", "0x1002", "0x744c", "0x030000")
    node.log("amdgpu 0000:c1:00.0: amdgpu: GPU reset(1) failed")


STRICT = """[profiles.own]
extends = "amd-mi300x"
compute_partition = "SPX"
memory_partition = "NPS1"
"""
HARMLESS = {
    "a few corrected errors": both(
        file("ras/umc_err_count", "ue: 0\nce: 3\nde: 0"),
        ras_logged(
            "[Hardware Error]: Accelerator Check Architecture events logged",
            "socket: 2, die: 1, 3 new correctable hardware errors detected in umc block",
            UE.format(0, "total in umc"),
        ),
    ),
    "ACA": with_aca("ue: 0\nce: 1\nde: 0"),
    "a guest with no RAS": removed("*/ras/*"),
    "retired pages": bad_pages("R" * 100),
    "no list of bad pages": removed("*/gpu_vram_bad_pages"),
    "the power cap": both(throttled("ppt", 1), logged(THROTTLED.format("PPT"))),
    "a job's own troubles": logged(
        "Runlist is getting oversubscribed. Expect reduced ROCm performance.",
        "ring comp_1.0.0 timeout, but soft recovered",
    ),
    "a reset's return code of 0": logged("GPU reset end with ret = 0"),
    "a line from user space": lambda node: node.log(f"{DEVICE}amdgpu: GPU reset(1) failed", prefix=12),
    "a process with a line for a name": logged(" for process GPU reset begin! pid 7"),
    "a display card's failure": display_card,
    "link states that a guest cannot see": measured(links=(2,) * 8),
    "link states not given": measured(links=(NOT_GIVEN,) * 8, pcie=(NOT_GIVEN,) * 2),
    "an unused link that reads as down": measured(links=(0,) + (1,) * 7),
    "a revision with no link states": everywhere("gpu_metrics", metrics(revision=6)),
    "an unknown revision": file("gpu_metrics", metrics(revision=12, links=(0,) * 8, pcie=(1, 25))),
    "revision 1.9 with another layout": file("gpu_metrics", metrics(revision=9, links=(0,) * 8)),
    "metrics cut short": file("gpu_metrics", metrics()[:70]),
    "counters that start again": measured(ticks=(5, 5, 5, 5, 5, 5)),
    "a busy, warm GPU": both(file(f"{HWMON}/temp2_input", 84_000), file("gpu_busy_percent", 100)),
}


@pytest.fixture(scope="module")
def healthy_state(tmp_path_factory):
    return tmp_path_factory.mktemp("healthy") / "state"


@pytest.fixture
def watched(mi300x, healthy_state):
    """With a strict profile, and one healthy check behind it. That check runs once, for all tests."""
    mi300x.profile = STRICT
    mi300x.configure("debounce = 1\nconfirm_samples = 1\n")
    if not healthy_state.exists():
        assert mi300x.found() == []
        shutil.copytree(mi300x.state_dir, healthy_state)
    shutil.copytree(healthy_state, mi300x.state_dir, dirs_exist_ok=True)
    mi300x.wait(60)
    return mi300x


def test_every_check_has_a_fault():
    assert {name for name in all_checks() if name.startswith("amd-")} <= {row[0] for row in FAULTS.values()}


def names_of_faults():
    """The first fault for each verdict of a check runs in CI, and the others with the slow tests."""
    seen = set()
    for name, (check, verdict, _, _) in FAULTS.items():
        yield pytest.param(name, marks=[pytest.mark.slow] if (check, verdict) in seen else [])
        seen.add((check, verdict))


@pytest.mark.parametrize("name", list(names_of_faults()))
def test_a_fault_is_named_by_its_check_alone(watched, name):
    check, verdict, gpu, plant = FAULTS[name]
    plant(watched)
    assert watched.found() == [(check, verdict, gpu)]


@pytest.mark.parametrize("name", HARMLESS)
def test_a_look_alike_is_quiet(watched, name):
    HARMLESS[name](watched)
    assert watched.found() == []


def test_prochot_fails_only_if_it_lasts(mi300x):
    statuses = []
    for check in range(4):
        mi300x.set(GPU, {"gpu_metrics": metrics(ticks=(1000 * check, 900 * check, 0, 0, 0, 0))})
        statuses.append(mi300x.judge().status)
    assert statuses[0] == "pass" and "fail" not in statuses[:3] and statuses[3] == "fail"


@pytest.mark.parametrize(
    "name", ["gone from the bus", "a link never found", "another hive", "narrow PCIe on the bus"]
)
def test_with_no_profile_a_loss_since_the_last_healthy_check_fails(mi300x, name):
    check, verdict, gpu, plant = FAULTS[name]
    assert mi300x.found() == []
    plant(mi300x)
    assert mi300x.found() == [(check, verdict, gpu)]


@pytest.mark.parametrize("name", ["not in KFD", "an error in memory", "a link down"])
def test_a_self_evident_fault_fails_at_first_sight(mi300x, name):
    check, verdict, gpu, plant = FAULTS[name]
    plant(mi300x)
    assert mi300x.found() == [(check, verdict, gpu)]
