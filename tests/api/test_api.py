"""The Python API: it covers every command, loads lazily, and works as its page shows."""

import ast
import inspect
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import click
import pytest

from slurm_gpucheck import api
from slurm_gpucheck.cli import gpucheck

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/api.md").read_text()
MEMORY_ERROR = {"1.ecc_unc_volatile": 2}


def commands(group=gpucheck, prefix=""):
    """Each one that a user can run, by the name of its function."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name}_")
        elif not command.hidden:
            yield prefix + name.replace("-", "_"), command


def examples(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    found = re.findall(r"```python\n(.*?)```\n```text\n(.*?)```", section, re.DOTALL)
    assert found
    return found


def test_every_command_calls_its_function():
    sources = {name: inspect.getsource(inspect.getmodule(command.callback)) for name, command in commands()}
    assert len(sources) > 20
    assert [name for name in sources if name not in dir(api)] == []
    assert [name for name, source in sources.items() if not re.search(rf"\bapi\.{name}\b", source)] == []


def test_every_function_is_on_the_page_and_has_a_docstring():
    table = PAGE.partition("## Functions")[2]
    assert [name for name in dir(api) if f"`{name}`" not in table or not getattr(api, name).__doc__] == []


def test_type_checkers_see_the_same_names():
    imports = [n for n in ast.walk(ast.parse(inspect.getsource(api))) if isinstance(n, ast.ImportFrom)]
    seen = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert seen == {name: getattr(api, name).__module__ for name in dir(api)}


def test_a_module_does_not_hide_its_function():
    code = "import slurm_gpucheck.api.check; from slurm_gpucheck.api import check; assert callable(check)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_check_loads_only_what_it_uses(node):
    done = node.gpucheck("check", "--json", PYTHONVERBOSE="1")
    by_check = set(re.findall(r"^import '([\w.]+)'", done.stderr, re.MULTILINE))
    own = {name.split(".")[2] for name in by_check if name.startswith("slurm_gpucheck.api.")}
    assert own == {"check", "context"}
    assert not by_check & {"sqlite3", "rich", "slurm_gpucheck.slurm", "slurm_gpucheck.scan"}


def test_the_examples_for_a_node(node, monkeypatch):
    node.change(nvml=MEMORY_ERROR)
    for name, value in node.environment().items():
        monkeypatch.setenv(name, value)
    for code, shown in examples("Checking a node"):
        done = subprocess.run([sys.executable, "-c", code], cwd=node.folder, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == (shown, "")


@pytest.mark.slurm
def test_the_examples_for_a_cluster(make_cluster):
    cluster = make_cluster(nodes=3, config='[sweeper]\nchecks = ["fast"]\n')
    cluster.machines["n1"].change(nvml=MEMORY_ERROR)
    cluster.health_check("n1")
    for code, shown in examples("Running a cluster"):
        assert cluster.run(sys.executable, "-c", code) == shown.strip()


@pytest.mark.slow
def test_the_wheel_is_typed_for_its_users(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    assert (tmp_path / "installed/slurm_gpucheck/py.typed").exists()

    program = "\n".join(code for code, _ in examples("Checking a node") + examples("Running a cluster"))
    (tmp_path / "user.py").write_text(f"{program}\napi.check().no_such_field\n")
    command = [sys.executable, "-m", "mypy", "--strict", "user.py"]
    env = {"PYTHONPATH": str(tmp_path / "installed")}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert re.findall(r"error: (.*?)  \[", done.stdout) == ['"CheckResult" has no attribute "no_such_field"']
