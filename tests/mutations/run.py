"""`make mutations`: breaks each safety guard of guards.toml in turn, and sees its test fail.

It works on copies of the source, one for each CPU, which the tests and their commands import.
Arguments choose guards by a part of their name or kind.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomli

ROOT = Path(__file__).parents[2]
TESTS_FAILED = 1  # pytest's exit code; any other means that the test did not run
FAILURE = re.compile(r"^FAILED .*? - (.*)", re.MULTILINE)  # an error in a fixture is no catch
BAD_MUTATION = re.compile("NameError|UnboundLocalError|SyntaxError|ImportError")  # any test fails for these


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


def failure_with_guard_broken(python, folder, guard):
    """pytest's line on why the guard's test failed, or None if it did not."""
    path = folder / "slurm_gpucheck" / guard["file"]
    sound = path.read_text()
    assert sound.count(guard["sound"]) == 1, f"{guard['name']}: its text must stand once in {guard['file']}"
    write_source(path, sound.replace(guard["sound"], guard["broken"]))
    try:
        done = run_tests(python, folder, [guard["test"]])
    finally:
        write_source(path, sound)
    failure = FAILURE.search(done.stdout)
    return failure[1] if failure and done.returncode == TESTS_FAILED else None


def is_caught(python, folder, guard):
    began = time.monotonic()
    failure = failure_with_guard_broken(python, folder, guard)
    caught = failure is not None and not BAD_MUTATION.match(failure)
    verdict = "caught" if caught else "MISSED"
    heading = f"{verdict}  {guard['kind']}: {guard['name']} ({time.monotonic() - began:.0f} s)"
    print(f"{heading}\n        {failure or 'its test did not fail':.100}", flush=True)
    return caught


def count_caught(chosen):
    """In a copy of its own, where their tests must first pass with no guard broken."""
    with tempfile.TemporaryDirectory(prefix="gpucheck-mutations-") as name:
        os.chmod(name, 0o755)
        folder = Path(name)
        python = make_copy(folder)
        control = run_tests(python, folder, sorted({guard["test"] for guard in chosen}))
        if control.returncode:
            print(f"The tests fail with no guard broken:\n{control.stdout}", flush=True)
            return 0
        return sum(is_caught(python, folder, guard) for guard in chosen)


def shares_of(chosen, most):
    """Guards with the same test stay together, so that it runs only once with no guard broken."""
    tests = sorted({guard["test"] for guard in chosen})
    count = min(most, len(tests))
    return [[guard for guard in chosen if guard["test"] in tests[first::count]] for first in range(count)]


def main(words):
    chosen = [g for g in guards() if not words or any(w in f"{g['kind']} {g['name']}" for w in words)]
    if not chosen:
        sys.exit(f"No guard's kind or name has {' or '.join(words)} in it.")
    shares = shares_of(chosen, os.cpu_count())
    with ThreadPoolExecutor(len(shares)) as pool:
        caught = sum(pool.map(count_caught, shares))
    print(f"{caught} of {len(chosen)} mutations caught")
    sys.exit(0 if caught == len(chosen) else 1)


if __name__ == "__main__":
    main(sys.argv[1:])
