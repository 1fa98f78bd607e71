"""The manual stays true to the code."""

import re
import runpy
from pathlib import Path

import pytest

from slurm_gpucheck.baseline import file as baseline_file
from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config, toml
from slurm_gpucheck.review.inventory import FACTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)


def test_the_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs/generate.py"))
    assert script["PAGE"].read_text() == script["page"](), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", ["checks", "cloud", "configuration", "host", "monitoring", "recipes"])
def test_config_examples_are_valid(page):
    assert [Runner(Config(toml.parse(text))) for text in examples(page, "toml")]


def test_the_baseline_example_is_read(tmp_path):
    (path := tmp_path / "site.yaml").write_text(examples("storage", "yaml")[0])
    assert list(baseline_file.load(str(path)).figures) == [("dgx-h100", 2, "nccl.busbw")]


def test_every_fact_of_a_golden_file_is_listed():
    assert all(f"`{fact}`" in (ROOT / "docs/review.md").read_text() for fact in FACTS)


def test_the_example_check_works_as_a_sites_own(node, tmp_path):
    (tmp_path / "site_checks.py").write_text(examples("extending", "python")[0])
    (metadata := tmp_path / "site_checks-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: site-checks\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[slurm_gpucheck.checks]\nwarm-idle = site_checks:warm_idle\n")
    assert node.check(PYTHONPATH=str(tmp_path))["status"] == "pass"
    node.configure("debounce = 1\n[checks.warm-idle]\nlimit = 5\n")
    assert "while idle, limit 5" in node.check(PYTHONPATH=str(tmp_path))["reason"]
