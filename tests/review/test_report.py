"""`gpucheck report` in a real browser, on a made-up fleet."""

import os
import random
import shutil

import pytest
from selenium import webdriver

from slurm_gpucheck.deep.cluster.planner import SCREEN, Trial
from slurm_gpucheck.deep.cluster_under_test import HeatMap, JudgedTrial
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.results import Finding, Measurement, Report, Status
from slurm_gpucheck.review import peers, scan_digest
from slurm_gpucheck.scan import folder
from slurm_gpucheck.scan.outcome import Outcome
from tests.review.hostile import HOSTILE
from tests.support import fleet

pytestmark = pytest.mark.slurm
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --window-size=1200,900""".split()


@pytest.fixture
def browser(tmp_path):
    if not shutil.which("chromedriver") and not os.environ.get("CI"):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (*FLAGS, f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def save_scan(path, names):
    """The second node is slow."""
    chance = random.Random(1)
    pairs = []
    for pair in zip(names, names[1:] + names[:1], strict=True):
        trial = Trial(pair, SCREEN, {"eth0": chance.gauss(20 if "f2" in pair else 190, 3)})
        pairs.append(JudgedTrial("net", 1, "Gb/s", "f2" in pair, trial))
    delays = [[chance.random() + 30 * (name == "f2") for _ in range(40)] for name in names]
    waits = [[chance.random() + 30 * (name != "f2") for _ in range(40)] for name in names]
    heat_map = HeatMap([(name, 0) for name in names], delays, waits, 8)
    path.mkdir()
    folder.save(path, Request(("net",)), names, "", Outcome([], pairs=pairs, heat_map=heat_map))


def test_a_node_is_judged_by_the_latest_figure_of_its_slowest_device(tmp_path):
    history = History(str(tmp_path / "history.sqlite"))
    runs = [
        ("n1", 1, "a", 10),
        ("n1", 9, "a", 100),
        ("n1", 8, "b", 80),
        ("n2", 9, "a", 100),
        ("n3", 9, "a", 100),
    ]
    for node, time, device, value in [*runs, ("n4", 0, "a", 1)]:
        figures = (Measurement("bf16", value, "TFLOP/s", device, "compute"),)
        history.add_report(Report(node, (), figures), time, "scan")
    rows = peers.compare(peers.latest_figures(history, since=1), {}).rows
    assert list(rows) == ["n1", "n2", "n3"] and rows["n1"]["compute.bf16"] == pytest.approx((80, -20))


def test_runs_give_their_saved_pictures_and_the_newest_its_findings(tmp_path):
    history = History(str(tmp_path / "history.sqlite"))
    save_scan(tmp_path / "old", ["f1", "f2", "f3"])
    (new := tmp_path / "new").mkdir()
    (new / "straggler.png").write_bytes(newer := (tmp_path / "old/straggler.png").read_bytes() + b"new")
    (new / "scaling.png").symlink_to(tmp_path / "history.sqlite")
    for time, name in enumerate(("gone", "old", "new")):
        shared = [Finding("net", Status.WARN, name), Finding("nccl", Status.PASS, name)]
        history.add_run(time, ["net"], [], str(tmp_path / name), shared)
    digest = scan_digest.of_runs(history, history.runs())
    assert digest.pictures.keys() == {"pairs-net", "straggler"} and digest.pictures["straggler"] == newer
    assert [(finding.check, finding.message) for finding in digest.findings] == [("net", "new")]
    assert digest.not_known == [f"A scan's pictures are left out: {tmp_path}/gone: No such file or directory"]


@pytest.mark.parametrize(("nodes", "drained"), [(7, 2), pytest.param(999, 40, marks=pytest.mark.slow)])
def test_the_page_shows_the_fleet_and_runs_nobodys_text(make_cluster, browser, tmp_path, nodes, drained):
    cluster = make_cluster(nodes=1, MC_FAKE_NODES=nodes)
    fleet.fill(cluster, nodes, drained, events=40 * drained)
    cluster.drain("n1", HOSTILE)
    save_scan(tmp_path / "scan", [f"f{number}" for number in range(1, nodes + 1)])
    done = cluster.gpucheck("report", "-o", tmp_path / "report.html", "--results", tmp_path / "scan")
    assert done.returncode == 0, done.stderr
    browser.get(f"file://{tmp_path}/report.html")

    def found(selector):
        return browser.find_elements("css selector", selector)

    assert (len(found(".map span")), len(found(".map .ours"))) == (nodes + 1, drained)
    assert "<img src=x" in found(".map .theirs")[0].get_attribute("title")
    assert "<img src=x" in found("#out")[0].text and "{{7*7}}" in found("#out")[0].text
    assert found("#peers td")[0].text == "f2" and len(found("#peers .lower")) == 1
    assert sum(int(bar.get_attribute("title").split()[1]) for bar in found("#drains div div")) == 8 * drained
    assert len(found(".trends .chart")) == 4 and f"{8 * drained}\nincidents" in found("#figures")[0].text
    top, middle, bottom = (int(label.text) for label in found("#scale span"))
    assert top == 2 * middle > bottom == 0 and "`gpucheck" not in found("body")[0].text
    assert nodes < 100 or found("#out code")[0].text == "gpucheck release"
    pictures = {
        picture.get_attribute("alt"): picture.get_property("naturalWidth") for picture in found("img")
    }
    assert pictures.keys() == {"pairs-net", "straggler"} and all(pictures.values())
    assert browser.execute_script("return [window.hit, performance.getEntriesByType('resource')]") == [
        None,
        [],
    ]
    assert browser.execute_script("return document.documentElement.scrollWidth <= window.innerWidth")
