"""A vendor is one folder, and nothing outside vendors/ knows of one."""

import ast
import re
import shutil
from pathlib import Path

import pytest

import slurm_gpucheck

PACKAGE = Path(slurm_gpucheck.__file__).parent
CARD = "sys/bus/pci/devices/0000:05:00.0"
ASKS_THE_VENDOR = r"(?i)\.vendor\b|\.library ?[=!]|toolkit\(\)\.name|'(nvidia|amd|amdgpu|rocm|hip)'"
OF_A_VENDOR = (
    r"0x10de|0x1002|^(?:nvidia|amd|rocm)-(?:smi|bug-report)|^(?:CUDA|ROCR|HIP)_VISIBLE_DEVICES$"
    r"|/proc/driver/nvidia|/sys/class/kfd|libnvidia-ml|NVML shows"
)
NOTE_IMPORTS = """import sys

def note(event, arguments):
    if event == "import":
        with open("{log}", "a") as log:
            print(arguments[0], file=log)

sys.addaudithook(note)
"""


def test_the_manuals_example_needs_no_other_edit(make_node, tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "slurm_gpucheck")
    manual = (PACKAGE.parent / "docs/extending.md").read_text()
    for path, source in re.findall(r"```python\n# (vendors/acme/\S+)\n(.*?)```", manual, re.DOTALL):
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        (copy / path).write_text(source)
    installed = {"PYTHONPATH": str(tmp_path)}
    assert make_node("t4").check(**installed)["findings"] == []

    node = make_node("cpu")
    node.node.pci("0000:05:00.0", "0xac3e", "0x0001", "0x120000")
    node.change(files={f"{CARD}/uncorrected": 0})
    report = node.check(**installed)
    assert report["status"] == "pass" and [gpu["address"] for gpu in report["gpus"]] == ["0000:05:00.0"]
    node.change(files={f"{CARD}/uncorrected": 2})
    node.log("acme 0000:05:00.0: engine hung")
    assert [finding["check"] for finding in node.check(**installed)["findings"]] == ["ecc", "acme-hang"]


def vendor_specifics(source):
    """Imports of a vendor or its library, tests of a GPU's vendor, and its ids, programs and variables."""
    tree = ast.parse(source)
    prose = {id(part.value) for part in ast.walk(tree) if isinstance(part, ast.Expr)}
    for part in ast.walk(tree):
        if isinstance(part, ast.Import | ast.ImportFrom):
            yield from re.findall(r"vendors(?:\.| import )(?:nvidia|amd)|pynvml|amdsmi", ast.unparse(part))
        elif isinstance(part, ast.Compare) and re.search(ASKS_THE_VENDOR, ast.unparse(part)):
            yield ast.unparse(part)
        elif isinstance(part, ast.Constant) and id(part) not in prose:
            yield from re.findall(OF_A_VENDOR, str(part.value))


def test_no_code_outside_vendors_asks_which_vendor_a_gpu_has():
    """The demo simulates hardware, and the importer reads the configs that people wrote for NHC."""
    found = {
        (str(path.relative_to(PACKAGE)), specific)
        for path in PACKAGE.rglob("*.py")
        if {"vendors", "demo", "nhc"}.isdisjoint(path.relative_to(PACKAGE).parts)
        for specific in vendor_specifics(path.read_text())
    }
    assert found == set()


@pytest.mark.parametrize(
    "line",
    [
        "from slurm_gpucheck.vendors import amd",
        "import pynvml",
        "gpu.vendor == name",
        "toolkit().name != 'CUDA'",
        "'AMD' in gpu.name",
        "run(['nvidia-smi', '-L'])",
        "env['ROCR_VISIBLE_DEVICES']",
        "ids = ['0x10de']",
    ],
)
def test_that_rule_can_fail(line):
    assert list(vendor_specifics(line))


def test_a_prolog_imports_only_its_own_nodes_vendor(make_node):
    """The hook's children hold none of its files, so each import is noted by opening one."""

    def imports_of_amd(kind):
        node = make_node(kind)
        (node.folder / "sitecustomize.py").write_text(NOTE_IMPORTS.format(log=node.folder / "imports"))
        assert (
            node.hook("prolog", PYTHONPATH=str(node.folder), SLURM_JOB_ID="7", SLURM_JOB_GPUS="0").stdout
            == ""
        )
        imported = (node.folder / "imports").read_text().split()
        assert "slurm_gpucheck.checks.runner" in imported
        return [name for name in imported if ".amd" in name]

    assert imports_of_amd("hgx-h100") == imports_of_amd("cpu") == []
    assert imports_of_amd("mi300x")
