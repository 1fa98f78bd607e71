"""What a prolog leaves unread, and every case in which it must not."""

import pytest

NO_SLURM = '[slurm]\nbin_dir = "/nowhere"\n'
BAD_ROW = {"1.remap_failed": 1}  # only a slow call shows it
FOUND = "GPU1 row remap failed"


@pytest.fixture
def node(make_node):
    """Four GPUs, which the last check found well."""
    node = make_node("a100-pcie")
    node.configure(NO_SLURM)
    assert node.hook("periodic").stdout == ""
    return node


def prolog(node, gpus="0", job="7"):
    return node.hook("prolog", SLURM_JOB_ID=job, SLURM_JOB_GPUS=gpus).stdout


def test_a_slow_call_to_another_gpu_is_left_to_the_epilog_and_then_to_every_prolog(node):
    node.change(nvml=BAD_ROW)
    assert prolog(node) == ""
    assert FOUND in node.hook("epilog", SLURM_JOB_ID="7", SLURM_JOB_GPUS="0").stdout
    assert FOUND in prolog(node, job="8")


@pytest.mark.parametrize("gpus", ["1", "", "0,9"])
def test_a_gpu_that_may_be_the_jobs_is_read_in_full(node, gpus):
    node.change(nvml=BAD_ROW)
    assert FOUND in prolog(node, gpus)


def test_a_quick_call_finds_a_fault_of_another_gpu_and_has_it_read_in_full(node):
    node.change(nvml=BAD_ROW | {"1.ecc_unc_volatile": 1, "2.*": "!15"})
    said = prolog(node)
    assert "GPU1 uncorrectable ECC" in said and "GPU2 is lost" in said and FOUND in said


def test_news_in_the_kernels_log_has_all_read_in_full(node):
    node.change(nvml=BAD_ROW)
    node.log("NVRM: Xid (PCI:0000:2a:00): 31, pid=4100, name=python, MMU Fault")
    assert FOUND in prolog(node)


def test_the_first_prolog_of_a_boot_reads_all_in_full(node):
    node.reboot()
    node.change(nvml=BAD_ROW)
    assert FOUND in prolog(node)


def test_a_new_order_of_slurms_cannot_hide_the_jobs_gpu(node):
    node.change(nvml=BAD_ROW | {"0.minor": 1, "1.minor": 0})
    node.configure('slurm_gpu_order = "minor"\n' + NO_SLURM)
    assert FOUND in prolog(node)


def test_the_old_count_of_a_skimmed_gpu_is_no_rise_during_the_job(make_node):
    node = make_node("t4")
    node.change(nvml={"*.pcie_replays": 40})
    node.hook("periodic")
    prolog(node)
    node.change(nvml={"0.pcie_replays": 42})
    findings = node.check("epilog", SLURM_JOB_ID="7", SLURM_JOB_GPUS="0")["findings"]
    assert [finding["message"] for finding in findings] == ["during job 7: 0000:18:00.0 pcie_replays +2"]


@pytest.mark.parametrize(
    ("heat", "is_asked"),
    [
        ({}, False),
        ({"0.temperature0": 50}, True),
        ({"0.memory_temperature": 50}, True),
        ({"0.clock_reasons": 0x20}, True),
        ({"0.temperature0": "!3"}, True),
    ],
)
def test_a_prolog_asks_for_the_thermal_limits_unless_the_gpu_is_cool(node, heat, is_asked):
    node.change(nvml=heat | {"0.temperature_limit1": "!999"})
    assert ("TemperatureThreshold 999" in prolog(node)) == is_asked
