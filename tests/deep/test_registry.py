"""Adding a deep check, and what happens when one lacks its tool, breaks, or does not exist."""

import importlib.util
import json
import re
import shutil
from pathlib import Path

import pytest

import slurm_gpucheck
from slurm_gpucheck.config import Config, toml
from slurm_gpucheck.deep import registry
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.scan import engine

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
SECTION = PAGE.partition("## Add a deep check")[2].partition("\n## ")[0]
(EXAMPLE,) = re.findall(r"```python\n(.*?)```", SECTION, re.DOTALL)
ENTRY_POINT, COMMAND = re.findall(r"```toml\n(.*?)```", SECTION, re.DOTALL)
HEADER = "import os, time\nfrom slurm_gpucheck.deep import *\n"


@pytest.fixture
def node(make_node):
    return make_node("t4")


def install(folder, source, entries):
    """The environment of a site's package."""
    (folder / "site_deep.py").write_text(source)
    (metadata := folder / "site_deep-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: site-deep\nVersion: 1\n")
    lines = "".join(f"{name} = {target}\n" for name, target in entries.items())
    (metadata / "entry_points.txt").write_text(f"[{registry.ENTRY_POINT_GROUP}]\n{lines}")
    return {"PYTHONPATH": str(folder)}


def deep(node, *options, **env):
    return json.loads(node.gpucheck("deep", "--json", *options, **env).stdout)


def statuses(report):
    return {finding["check"]: finding["status"] for finding in report["findings"]}


@pytest.mark.parametrize("home", ["a module of ours", "a site's package"])
def test_the_example_of_the_docs_needs_no_other_edit(node, tmp_path, home):
    if home == "a module of ours":
        copy = shutil.copytree(Path(slurm_gpucheck.__file__).parent, tmp_path / "slurm_gpucheck")
        (copy / "deep/checks/scratch.py").write_text(EXAMPLE)
        env = {"PYTHONPATH": str(tmp_path)}
    else:
        env = install(
            tmp_path, EXAMPLE, toml.parse(ENTRY_POINT)["project"]["entry-points"][registry.ENTRY_POINT_GROUP]
        )
    settings = f'[sweeper]\nchecks = ["scratch"]\n[deep.checks.scratch]\nfolder = "{tmp_path}"\nmib = 1\n'
    node.configure(settings + "floor = 0\n")
    assert statuses(deep(node, "--checks=scratch", **env)) == {"scratch": "pass"}
    listed = {
        entry["name"]: entry
        for entry in json.loads(node.gpucheck("checks", "--json", **env).stdout)["checks"]
    }
    assert (listed["scratch"]["mode"], listed["scratch"]["thresholds"]["mib"]) == ("sweeper", 1)
    node.configure(settings + "floor = 1e9\n")
    assert deep(node, "--checks=scratch", **env)["reason"].endswith("[scratch]")
    assert "scratch" in deep(node, "--checks=fast")["error"]  # without the package


def test_a_command_is_judged_by_its_exit_code(node):
    assert "gpu-burn" in registry.all_deep_checks(Config(toml.parse(COMMAND)))
    scripts = {"good": "echo fine", "odd": "exit 1", "bad": "echo worn out; exit 2", "lost": "exit 9"}
    tables = [f'[deep.commands.{name}]\ncommand = ["sh", "-c", "{text}"]\n' for name, text in scripts.items()]
    tables += ['[deep.commands.late]\ncommand = ["sleep", "60"]\ntimeout_seconds = 0.1\n']
    node.configure("".join(tables) + '[deep.commands.absent]\ncommand = ["/no/such/program"]\n')
    report = deep(node, "--checks=good,odd,bad,lost,late,absent")
    unknown = dict.fromkeys(["lost", "late", "absent"], "unknown")
    assert statuses(report) == {"good": "pass", "odd": "warn", "bad": "fail"} | unknown
    assert report["reason"] == "gpucheck: inspect bad: worn out [bad]"


def test_a_sites_check_that_goes_wrong_is_unknown_and_costs_only_its_own_verdict(node, tmp_path):
    bodies = {
        "raises": "1 / 0",
        "hangs": "time.sleep(60)",
        "crashes": "os.abort()",
        "empty": "return DeepResult([])",
        "none": "return None",
        "poses": "return DeepResult([passed('fine')._replace(check='memory')])",
    }
    source = HEADER + "".join(
        f"@deep_check('{name}', seconds={0.2 if name == 'hangs' else 60})\ndef {name}(node):\n    {body}\n"
        for name, body in bodies.items()
    )
    env = install(tmp_path, source, {"all": "site_deep", "unloadable": "no_such_module"})
    report = deep(node, f"--checks=fast,unloadable,{','.join(bodies)}", **env)
    broken = dict.fromkeys([*bodies, "unloadable"], "unknown")
    assert statuses(report) == broken | {"fast": "pass", "poses": "pass"}


@pytest.mark.skipif(bool(importlib.util.find_spec("cupy") or shutil.which("dcgmi")), reason="has the tools")
def test_a_missing_tool_is_a_skip_unless_its_check_is_asked_for_by_name(node):
    report = deep(node, "--level=full")
    assert report["status"] == "pass" and report["not_run"] == ["memory", "compute", "bandwidth", "dcgm"]
    assert "slurm-gpucheck[cuda13,torch]" in report["findings"][1]["message"]
    assert statuses(deep(node, "--checks=fast,dcgm")) == {"fast": "pass", "dcgm": "unknown"}
    by_alias = statuses(deep(node, "--checks=gpu"))
    assert (by_alias["memory"], by_alias["dcgm"]) == ("unknown", "skip")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[sweeper]\nchecks = ["memroy"]', "did you mean 'memory'"),
        ("[deep.checks.rmda]", "did you mean 'rdma'"),
        ("[deep.checks.rdma]\ntraffic_class = 300", "must be from 0 to 255"),
        ("[deep.commands.burn]", "command is missing"),
        ('[deep.commands.memory]\ncommand = ["true"]', "no other check has"),
        ('[deep.commands."a b"]\ncommand = ["true"]', "must be one word"),
        ('[deep.commands.xid]\ncommand = ["true"]', "both named 'xid'"),
    ],
)
def test_a_config_that_names_what_nothing_implements_is_refused(text, words):
    with pytest.raises(GpucheckError, match=words):
        registry.validate(Config(toml.parse(text)))


def test_the_time_allowed_includes_dcgms_and_counts_the_load_once():
    def seconds(*checks, **more):
        return engine.longest_seconds(Config(), Request(checks, "full", **more))

    assert seconds("memory", "dcgm") - seconds("memory") >= 3600
    assert seconds("memory", "compute", duration=10_000) - seconds("memory", "compute", duration=1) == 9_999
