"""The kinds of file that every release has stored open whole, with the values that it printed."""

import shutil
from pathlib import Path

import pytest
import tomli

from slurm_gpucheck.review import drift
from tests.released.recorded import Release, assert_same, faults, printed

HERE = Path(__file__).parent
COMMITS = sorted(path.parent.name for path in HERE.glob("*/history.sqlite"))
SNAPSHOTS = sorted(str(path.relative_to(HERE)) for path in HERE.glob("*/snapshots/*"))


@pytest.fixture(params=COMMITS)
def release(request):
    return Release(request.param)


@pytest.fixture
def node(make_node):
    """Any will do: these files are read where they did not arise."""
    return make_node("t4")


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_a_snapshot_replays_to_the_same_verdicts(node, name):
    commit, _, folder = name.partition("/")
    shutil.copy(HERE / name / "config.toml", node.config)
    report = printed(node.gpucheck("check", "--json", "--replay", HERE / name / "snapshot.json"))
    expected = Release(commit).json(f"{folder}/replay.json")
    assert faults(report) == faults(expected)
    for key in ("node", "status", "action", "gpus", "boot_id", "profile"):
        assert_same(report[key], expected[key])


def test_the_history_lists_the_same_events_and_measurements(node, release):
    shutil.copy(release.folder / "history.sqlite", node.state_dir)
    listed = printed(node.gpucheck("history", "--json", "--limit=0"))
    assert_same(listed, release.json("printed/history.json"))


def test_scan_results_and_baselines_compare_and_save_as_before(node, release, tmp_path):
    scan, saved_again = release.folder / "scan", tmp_path / "baseline.yaml"
    assert node.gpucheck("baseline", "save", scan, saved_again, "--tolerance=10").returncode == 0
    for baseline in (release.folder / "baseline.yaml", saved_again):
        done = node.gpucheck("baseline", "compare", scan, baseline, "--json")
        assert_same(printed(done), release.json("printed/baseline-compare.json"))


def test_a_golden_file_keeps_each_fact(release):
    path = release.folder / "golden.toml"
    (written,) = tomli.loads(path.read_text()).values()
    (loaded,) = drift.load_golden(path).by_group.values()
    assert loaded.keys() == written.keys() and loaded["driver"] == written["driver"]
