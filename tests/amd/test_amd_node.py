"""A simulated AMD node: reading it, its partitions and processes, and what it remembers."""

import math
import os
import struct
import threading
from types import SimpleNamespace

import pytest

from slurm_gpucheck import config
from slurm_gpucheck.demo.simulated import amd
from slurm_gpucheck.node import fast_checks, latches
from slurm_gpucheck.vendors.amd import gpu_metrics, programs, reading

RESET = [f"amdgpu {amd.ADDRESSES[2]}: amdgpu: GPU reset{end}" for end in (" begin!", "(1) succeeded!")]
ONE_IN_CPX = ["SPX", "CPX", *["SPX"] * 6]


def read():
    return fast_checks.read_node(config.load())


def hide(node, *gpus):
    """KFD refuses to read the nodes of other jobs' GPUs. A folder refuses even root."""
    files = [f"{amd.KFD}/topology/nodes/{gpu + 2}/properties" for gpu in gpus]
    node.change(remove=files, files={f"{file}/refused": "" for file in files})


@pytest.mark.parametrize(
    ("profile", "device_id"), [("mi300x", 0x74A1), ("mi325x", 0x74A5), ("mi355x", 0x75A3)]
)
def test_each_model_fits_its_profile(mi300x, profile, device_id):
    mi300x.become(amd.instinct(device_id=device_id))
    mi300x.use_profile(f"amd-{profile}")
    assert mi300x.found() == []


def test_learn_keeps_links_and_modes_and_refuses_a_faulty_node(mi300x):
    mi300x.learn()
    (profile,) = config.load().profiles.values()
    assert (profile.name, profile.gpus, profile.xgmi_links) == ("8x-instinct-mi300x-oam", 8, 7)
    assert (profile.compute_partition, profile.pcie_generation, profile.power_limit_watts) == ("spx", 5, 750)
    assert mi300x.found() == []
    mi300x.set(3, {"gpu_metrics": amd.metrics(pcie=(16, 160))})
    assert "PCIe Gen4, its peers have Gen5" in mi300x.gpucheck("learn").stderr
    mi300x.become(amd.instinct(ONE_IN_CPX))
    assert "compute_partition" not in mi300x.learnt_table()


def test_cpx_is_eight_gpus_although_one_partition_has_no_device_file(mi300x):
    mi300x.become(amd.instinct(["CPX"] * 8))
    node = read()
    assert [len(gpu.partitions) for gpu in node.gpus] == [8] * 7 + [7]
    assert len(node.slurm_order.addresses) == 63 and mi300x.found() == []


def test_a_guest_that_sees_no_link_and_no_id_is_healthy(mi300x):
    guest = amd.instinct(device_id=0x74B5)
    guest.files = {
        name: content.replace("unique_id", "other") if name.endswith("properties") else content
        for name, content in guest.files.items()
        if not any(word in name for word in ("/ras/", "unique_id", "serial_number", "product_name"))
    }
    guest.files |= {f"{amd.folder(gpu)}/gpu_metrics": amd.metrics(links=(0,) * 8) for gpu in range(8)}
    mi300x.become(guest)
    assert mi300x.found() == []
    assert len({gpu.uuid for gpu in read().gpus}) == 8 and read().gpus[0].name == "AMD Instinct MI300X"


def test_an_apus_graphics_are_no_gpu(mi300x):
    laptop = amd.instinct(["SPX"], device_id=0x1586)
    laptop.files[f"{amd.folder(0)}/class"] = "0x038000"
    mi300x.become(laptop)
    mi300x.configure("mounts = []\n")
    mi300x.log("amdgpu: qcm fence wait loop timeout expired")
    report = mi300x.judge()
    assert (report.findings, report.gpus) == ((), ())


def test_gpus_that_a_cgroup_hides_are_not_missing(mi300x):
    hide(mi300x, 0, 1, 2, 4, 5, 6)
    assert mi300x.found() == [("gpu-hidden", "unknown none", None)]
    node = read()
    assert [gpu.number for gpu in node.gpus] == [3, 7] and node.slurm_order.addresses == amd.ADDRESSES
    assert programs.visible([gpu.uuid for gpu in node.gpus], {"ROCR_VISIBLE_DEVICES": "1"}) == [1]


def test_a_read_that_never_returns_is_a_hung_driver(mi300x):
    mi300x.configure("nvml_silence_seconds = 1\n")
    mi300x.remove(5, "gpu_metrics")
    os.mkfifo(blocked := mi300x.root / amd.folder(5) / "gpu_metrics")
    try:
        reason = mi300x.judge().reason
    finally:
        blocked.unlink()
    assert reason.startswith("gpucheck: reboot GPU5 driver hung in a read of gpu_metrics")


def test_xgmi_error_is_never_read(mi300x):
    """A read would clear it. This one would block."""
    os.mkfifo(trap := mi300x.root / amd.folder(0) / "xgmi_error")
    try:
        assert mi300x.found() == []
    finally:
        trap.unlink()


def test_a_total_is_forgiven_by_a_reset_and_its_next_rise_is_an_rma(mi300x):
    total = "amdgpu 0000:46:00.0: {} uncorrectable hardware errors detected in total in umc block"
    mi300x.set(2, {"ras/umc_err_count": "ue: 1\nce: 0\nde: 0"})
    assert mi300x.found() == mi300x.found("deep") == [("amd-ras", "fail reset", 2)]
    latches.clear(up_to=latches.mark())
    mi300x.log(total.format(1))
    assert mi300x.found() == []
    mi300x.set(2, {"ras/umc_err_count": "Query currently inaccessible"})
    assert mi300x.judge().status == "unknown"
    mi300x.set(2, {"ras/umc_err_count": "ue: 1\nce: 0\nde: 0"})
    assert mi300x.found() == []
    mi300x.set(2, {"ras/umc_err_count": "ue: 2\nce: 0\nde: 0"})
    assert mi300x.found() == [("amd-ras", "fail rma", 2)]
    latches.clear()
    assert mi300x.found() == []


def test_a_reset_by_the_driver_fails_until_it_has_ended_and_a_test_begins(mi300x):
    failed = [("amd-reset", "fail recheck", 2)]
    mi300x.log(RESET[0])
    assert mi300x.found() == mi300x.found("deep") == failed
    mi300x.log(*(RESET[1].replace(amd.ADDRESSES[2], address) for address in amd.ADDRESSES))
    assert mi300x.found() == mi300x.found("prolog") == failed
    assert mi300x.found("deep") == mi300x.found() == []


@pytest.mark.parametrize(
    ("modes", "gres", "variable", "index"),
    [
        (["SPX"] * 8, "AutoDetect=rsmi", "SLURM_JOB_GPUS", 3),
        (["SPX"] * 8, "AutoDetect=rsmi", "ROCR_VISIBLE_DEVICES", 3),
        (["SPX"] * 8, "Name=gpu File=/dev/dri/renderD[136,152,184]", "SLURM_JOB_GPUS", 1),
        (ONE_IN_CPX, "AutoDetect=rsmi", "SLURM_JOB_GPUS", 10),
        (ONE_IN_CPX, "Name=gpu File=/dev/dri/renderD[128,136-144,152]", "SLURM_JOB_GPUS", 10),
    ],
)
def test_a_prolog_looks_for_leftovers_on_the_gpu_that_slurm_gave(
    mi300x, monkeypatch, modes, gres, variable, index
):
    mi300x.become(amd.instinct(modes))
    (mi300x.folder / "gres.conf").write_text(gres)
    mi300x.hold(3, 5000)
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    try:
        monkeypatch.setenv(variable, str(index - 1))
        assert mi300x.found("prolog") == []
        monkeypatch.setenv(variable, str(index))
        assert mi300x.found("prolog") == [("leftover-process", "fail recheck", 3)]
    finally:
        (mi300x.folder / "gres.conf").unlink()


def test_memory_that_no_process_holds_fails_and_a_daemons_does_not(mi300x):
    mi300x.hold(1, 900, "rdcd", size=4 << 30, uid=0, cgroup="/system.slice/rdc.service")
    assert mi300x.found("deep") == []
    mi300x.configure("confirm_samples = 1\n")
    mi300x.set(4, {"mem_info_vram_used": 40 << 30})
    assert mi300x.found("deep") == [("leftover-memory", "fail reset", 4)]


def test_memory_that_outlasts_its_process_in_kfd_is_waited_for(monkeypatch):
    size, ended_pid = 150 << 30, 1 << 30
    used, held = iter([size, size, amd.IDLE_BYTES]), iter([{ended_pid: size}, {}, {}])
    monkeypatch.setattr(reading.kfd, "memory_by_pid", lambda parts: next(held))
    files = SimpleNamespace(number=lambda name: next(used))
    assert reading._holders(files, [], math.inf) == {"pids": (), "unowned_bytes": 0}


def test_memory_that_the_driver_is_still_freeing_is_waited_for(mi300x):
    mi300x.configure("confirm_samples = 1\n")
    mi300x.hold(6, 5000, size=150 << 30)
    mi300x.change(remove=["proc/5000/*"])
    files = {f"{amd.folder(6)}/mem_info_vram_used": amd.IDLE_BYTES}
    freeing = threading.Timer(0.3, mi300x.change, kwargs={"files": files, "remove": [f"{amd.KFD}/proc/*"]})
    freeing.start()
    try:
        assert mi300x.found("deep") == []
    finally:
        freeing.join()


def test_an_older_board_in_two_hives_with_no_full_mesh_is_healthy(mi300x):
    mi300x.become(amd.instinct(device_id=0x740F))
    for gpu in range(8):
        hive = {
            "xgmi_hive_info/xgmi_hive_id": gpu // 4,
            "xgmi_num_links": "00 02 01 01" if gpu else "00 04 01 00",
        }
        mi300x.set(
            gpu, hive | {"class": "0x038000", "current_link_speed": "2.5 GT/s PCIe" if gpu else "16.0 GT/s"}
        )
        mi300x.remove(gpu, "gpu_metrics")
    assert mi300x.found() == [] and len(read().gpus) == 8


def test_a_program_is_shown_only_its_gpus_and_read_under_load(mi300x, monkeypatch):
    mi300x.become(amd.instinct(ONE_IN_CPX))
    gpus = read().gpus
    uuids = [gpu.uuid for gpu in gpus]
    environment = programs.environment_for([uuids[3], programs.parts_of(gpus[1], {})[2].name])
    assert (environment["ROCR_VISIBLE_DEVICES"], environment["HIP_VISIBLE_DEVICES"]) == ("10,3", "0,1")
    assert programs.visible(uuids, environment) == [3, 1]
    assert programs.visible(uuids, {"ROCR_VISIBLE_DEVICES": f"{uuids[5]},0", "HIP_VISIBLE_DEVICES": "0"}) == [
        5
    ]
    assert programs.visible(uuids, {"ROCR_VISIBLE_DEVICES": "9", "CUDA_VISIBLE_DEVICES": "9"}) == [2]
    assert programs.visible(uuids, {}) is None

    for name, value in programs.environment_for([uuids[3]]).items():
        monkeypatch.setenv(name, value)
    read_load = programs.load_reader()
    assert read_load() == (146, 43, 134_000, 0, 5)
    mi300x.set(3, {"gpu_metrics": amd.metrics(ticks=(1_000_100, 0, 100, 90, 0, 0))})
    assert read_load().reasons == 0x4 | 0x20


def test_revision_1_9_is_read_by_its_tags():
    def entry(tag, kind, code, *values):
        return struct.pack(f"<Q{len(values)}{code}", kind << 20 | tag << 10 | len(values), *values)

    entries = [entry(0, 2, "H", 61), entry(7, 6, "Q", 9), entry(16, 2, "H", 8), entry(40, 4, "I", *[0] * 64)]
    body = b"".join([*entries, entry(31, 2, "H", 0xFFFF, 0, *[1] * 6)])
    metrics = gpu_metrics.parse(struct.pack("<HBBI", 8 + len(body), 1, 9, 5) + body)
    assert (metrics.temperatures, metrics.pcie_link) == ((61, None), (8, None))
    assert metrics.xgmi_states == (None, 0, 1, 1, 1, 1, 1, 1)
