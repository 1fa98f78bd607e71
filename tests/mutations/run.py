"""`make mutations`: breaks each safety guard of guards.toml in turn, and sees its test fail.

It works on a copy of the source, which the tests and the commands that they start both import.
Arguments choose guards by a part of their name or kind.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli

ROOT = Path(__file__).parents[2]
TESTS_FAILED = 1  # pytest's exit code; any other means that the test did not run


def guards():
    return tomli.loads(Path(__file__).with_name("guards.toml").read_text())["guard"]


def make_copy(folder):
    """The copy's own `bin` stands first on the path, and its Python finds the copy first."""
    for name in ("slurm_gpucheck", "tests", "docs", "hooks", "etc", "systemd"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    others = [entry for entry in sys.path if entry.endswith("site-packages")]
    (packages / "copy.pth").write_text("\n".join([str(folder), *others]) + "\n")
    python = folder / "venv/bin/python"
    for script in ("gpucheck", "gpucheck-hook"):
        body = Path(sys.executable).with_name(script).read_text().partition("\n")[2]
        python.with_name(script).write_text(f"#!{python}\n{body}")
        python.with_name(script).chmod(0o755)
    return python


def run_tests(python, folder, tests):
    command = [python, "-m", "pytest", "-q", "-x", "--tb=line", "-p", "no:cacheprovider", *tests]
    return subprocess.run(
        command, cwd=folder, env=os.environ | {"CI": "true"}, capture_output=True, text=True
    )


def write_source(path, text):
    """Python's cache goes by size and whole seconds, which a mutation can leave as they were."""
    path.write_text(text)
    for cached in path.parent.glob(f"__pycache__/{path.stem}.*"):
        cached.unlink()


def is_caught(python, folder, guard):
    path = folder / "slurm_gpucheck" / guard["file"]
    sound = path.read_text()
    assert sound.count(guard["sound"]) == 1, f"{guard['name']}: its text must stand once in {guard['file']}"
    write_source(path, sound.replace(guard["sound"], guard["broken"]))
    try:
        return run_tests(python, folder, [guard["test"]]).returncode == TESTS_FAILED
    finally:
        write_source(path, sound)


def main(words):
    chosen = [g for g in guards() if not words or any(w in f"{g['kind']} {g['name']}" for w in words)]
    with tempfile.TemporaryDirectory(prefix="gpucheck-mutations-") as name:
        os.chmod(name, 0o755)
        folder = Path(name)
        python = make_copy(folder)
        control = run_tests(python, folder, sorted({guard["test"] for guard in chosen}))
        if control.returncode:
            sys.exit(f"The tests fail with no guard broken:\n{control.stdout}")
        missed = 0
        for guard in chosen:
            began = time.monotonic()
            caught = is_caught(python, folder, guard)
            missed += not caught
            verdict = "caught" if caught else "MISSED"
            print(
                f"{verdict}  {guard['kind']}: {guard['name']} ({time.monotonic() - began:.0f} s)", flush=True
            )
    print(f"{len(chosen) - missed} of {len(chosen)} mutations caught")
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
