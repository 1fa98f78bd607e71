"""The layout's two rules: folders import in one order, and only drain/ changes a node in Slurm."""

import ast
import re
from pathlib import Path

import slurm_gpucheck

PACKAGE = Path(slurm_gpucheck.__file__).parent
ARCHITECTURE = Path(__file__).parents[1] / "docs/architecture.md"
ORDER = re.findall(r"(?m)^\| `(\w+)/`", ARCHITECTURE.read_text())
NODE_WRITES = {"drain", "undrain", "revive", "reboot", "power_up", "set_comment", "set_extra"}


def modules():
    for path in sorted(PACKAGE.glob("*/**/*.py")):
        yield path.relative_to(PACKAGE), ast.parse(path.read_text())


def folders_imported_by(tree):
    for statement in ast.walk(tree):
        names = []
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            assert not statement.level, "imports are absolute"
            names = [f"{statement.module}.{alias.name}" for alias in statement.names]
        for name in names:
            package, _, rest = name.partition(".")
            if package == "slurm_gpucheck" and rest.partition(".")[0] in ORDER:
                yield rest.partition(".")[0]


def node_writes_in(tree):
    """Calls on anything but the door, and scontrol's own words for a change of state."""
    for part in ast.walk(tree):
        if isinstance(part, ast.Attribute) and part.attr in NODE_WRITES:
            if re.search(r"slurm|connect\(", ast.unparse(part.value), re.IGNORECASE):
                yield ast.unparse(part)
        elif isinstance(part, ast.Constant) and re.fullmatch(r"(?i)state=\w+", str(part.value)):
            yield part.value


def test_the_manual_lists_every_folder():
    assert sorted(ORDER) == sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))


def test_a_folder_imports_only_from_those_before_it():
    backwards = [
        f"{path} imports {folder}"
        for path, tree in modules()
        for folder in folders_imported_by(tree)
        if ORDER.index(folder) > ORDER.index(path.parts[0])
    ]
    assert backwards == []


def test_only_the_door_changes_a_node():
    """The demo plays an admin on its own private cluster."""
    writers = {
        str(path)
        for path, tree in modules()
        if path.parts[0] not in ("slurm", "demo") and any(node_writes_in(tree))
    }
    assert writers == {"drain/door.py"}


def test_both_rules_can_fail():
    tree = ast.parse("def f(context):\n    from slurm_gpucheck import cli\n    context.slurm.undrain(['n1'])")
    assert list(folders_imported_by(tree)) == ["cli"]
    assert list(node_writes_in(tree)) == ["context.slurm.undrain"]
