"""A vendor is one folder, and nothing outside vendors/ knows of one."""

import re
import shutil
from pathlib import Path

import slurm_gpucheck

PACKAGE = Path(slurm_gpucheck.__file__).parent
CARD = "sys/bus/pci/devices/0000:05:00.0"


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


def test_only_vendors_import_a_vendor():
    outside = (path for path in PACKAGE.rglob("*.py") if "vendors" not in path.parts)
    assert [path for path in outside if "vendors.nvidia" in path.read_text()] == []
