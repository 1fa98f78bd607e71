import pytest

from slurm_gpucheck.baseline import file, site
from slurm_gpucheck.baseline.compare import compare
from slurm_gpucheck.baseline.model import Sample
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Measurement

BOBBER = """systems:
  1: &one
    bandwidth: {read: 2e9, write: 0}
    iops: {read: 80000}
    nccl: {max_bus_bw: 230}
    dali: {800x600 standard jpg: 2000}
  2:
    <<: *one
    nccl: {max_bus_bw: 180}
"""
OURS = "schema: 1\ntolerance_percent: 10\nprofiles: {h100: {1: {compute.bf16: {value: 600, unit: TFLOP/s}}}}"


@pytest.fixture
def saved(tmp_path):
    def save(text, **how):
        (path := tmp_path / "baseline.yaml").write_text(text, **how)
        return str(path)

    return save


@pytest.mark.parametrize("text", [BOBBER, BOBBER.upper()])
def test_bobbers_file_is_compared_by_node_count(saved, text):
    baseline = file.load(saved(text, encoding="utf-8-sig", newline="\r\n"))

    def status(check, name, value, nodes, tolerance=None):
        return compare(
            baseline, [Sample(Measurement(name, value, "GB/s", None, check), "", nodes)], tolerance
        ).status

    assert [status("nccl", "busbw", 200, nodes) for nodes in (1, 2, 3)] == ["fail", "pass", "unknown"]
    assert status("nccl", "busbw", 200, 1, tolerance=15) == "pass"
    assert [status("storage", "total_read_1m", value, 2) for value in (1.9, 2.1)] == ["fail", "pass"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("systems: [1", "line 1: not valid YAML"),
        ("- 1", "key: value"),
        (BOBBER.replace("iops", "ops"), "line 4.*did you mean 'iops'"),
        (BOBBER.replace("230", "fast"), "line 5.*must be a number"),
        (BOBBER.replace("230", "-1"), "0 or more"),
        (BOBBER.replace("  2:", "  1:"), "twice"),
        (OURS.replace("schema: 1", "schema: 2"), "upgrade"),
        ("#" * 2**21, "limit"),
    ],
    ids=range(9),
)
def test_a_malformed_baseline_names_its_flaw(saved, text, cause):
    with pytest.raises(GpucheckError, match=cause):
        file.load(saved(text))


def test_a_node_is_judged_by_the_sites_baseline_for_its_profile(saved):
    config = Config({"baseline": {"file": saved(OURS)}})

    def finding(value, profile="h100"):
        return site.judge(config, [Measurement("bf16", value, "TFLOP/s", "gpu0", "compute")], profile)[0]

    assert [finding(550).status, finding(500).status, finding(500, "a100").status] == ["pass", "fail", "skip"]
    assert all(part in finding(500).message for part in ("500", "600", "-16.7%"))
    saved("broken: [")
    assert finding(500).status == "unknown"
