from pathlib import Path

import pytest

from slurm_gpucheck import api
from slurm_gpucheck.baseline import file, site
from slurm_gpucheck.baseline.compare import compare
from slurm_gpucheck.baseline.model import Sample
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Measurement

RELEASED = Path(__file__).parents[1] / "released" / "aa7fd44"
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
MERGE_BOMB = "t0: &t0 {1: {}}\n"
MERGE_BOMB += "".join(f"t{n + 1}: &t{n + 1} {{<<: *t{n}, <<: *t{n}}}\n" for n in range(40)) + "systems: *t40"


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
        (MERGE_BOMB, "limit of 200,000 keys"),
    ],
    ids=range(10),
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


def test_the_first_of_several_merged_tables_has_the_last_word(saved):
    text = "a: &a {nccl: {max_bus_bw: 1}}\nb: &b {nccl: {max_bus_bw: 2}, iops: {read: 3}}\n"
    baseline = file.load(saved(text + "systems: {1: {<<: [*a, *b]}}"))
    assert sorted(figure.value for figure in baseline.figures.values()) == [1, 3]


def test_a_released_baseline_opens_whole_and_is_written_back_unchanged(tmp_path):
    file.save(file.load(str(RELEASED / "baseline.yaml")), str(tmp_path / "again.yaml"))
    assert (tmp_path / "again.yaml").read_text() == (RELEASED / "baseline.yaml").read_text()


def test_the_api_saves_and_compares(tmp_path):
    path = tmp_path / "site.yaml"
    result = api.baseline_save(RELEASED / "scan", path, tolerance=5)
    assert result.figures_saved == len(result.baseline.figures) > 0
    config = Config({"baseline": {"file": str(path)}})
    verdict = api.baseline_compare(RELEASED / "scan", config=config)
    assert (verdict.status, verdict.tolerance) == ("pass", 5)

    doubled = {
        place: figure._replace(value=2 * figure.value) for place, figure in result.baseline.figures.items()
    }
    file.save(result.baseline._replace(figures=doubled), str(path))
    assert api.baseline_compare(RELEASED / "scan", path).status == "fail"
    with pytest.raises(GpucheckError, match="name a baseline"):
        api.baseline_compare(RELEASED / "scan", config=Config({}))
    with pytest.raises(GpucheckError, match="from 0 to 99"):
        api.baseline_save(RELEASED / "scan", path, tolerance=float("nan"))
