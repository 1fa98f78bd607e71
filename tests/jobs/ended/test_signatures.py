"""A site's own signatures."""

import re
from pathlib import Path

import pytest

from slurm_gpucheck import api
from slurm_gpucheck.config import Config, toml
from slurm_gpucheck.jobs.ended.diagnose import diagnose_files
from slurm_gpucheck.model.errors import ConfigError
from tests.support.job_output import traceback, verdict


def with_signatures(tmp_path, text, **signatures):
    (tmp_path / "job.log").write_text(text)
    return diagnose_files([str(tmp_path)], config=Config({"job_diagnosis": {"signatures": signatures}}))


def test_a_site_adds_changes_and_removes_signatures(tmp_path):
    text = traceback(2, "RuntimeError: fastfs lost its lease on n7")
    lease = {"pattern": r"lost its lease on (?P<node>\w+)", "cause": "storage", "suspect_node": True}
    added = with_signatures(tmp_path, text, lease=lease)
    assert (verdict(added), added.suspect_nodes) == (("failed", "storage", [2]), ["n7"])
    assert with_signatures(tmp_path, text, exception={"advice": "Call us."}).advice == ("Call us.",)
    assert verdict(with_signatures(tmp_path, text, exception={"role": "off"})) == ("unknown", "unknown", [])


@pytest.mark.parametrize(
    ("row", "message"),
    [({"pattern": "a("}, "not a regular expression"), ({}, "is missing"), ({"couse": "gpu"}, "did you mean")],
)
def test_a_bad_signature_is_named(row, message, tmp_path):
    with pytest.raises(ConfigError, match=rf"signatures\.mine.*{message}"):
        with_signatures(tmp_path, "", mine=row)


def test_loading_the_config_finds_a_bad_pattern(tmp_path):
    (path := tmp_path / "config.toml").write_text("[job_diagnosis.signatures.mine]\npattern = '(?=a)'\n")
    with pytest.raises(ConfigError, match="not a regular expression"):
        api.load_config(path)


def test_the_manuals_example_works(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/jobs.md").read_text()
    example = re.search(r"```toml\n(\[job_diagnosis.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "job.log").write_text("[rank2]: fastfs: lease lost on gpu-007\n")
    diagnosis = diagnose_files([str(tmp_path)], config=Config(toml.parse(example)))
    assert (verdict(diagnosis), diagnosis.suspect_nodes) == (("failed", "storage", [2]), ["gpu-007"])
