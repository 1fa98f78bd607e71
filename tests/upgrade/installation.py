"""Wheels of a release and of this checkout, and environments that pip upgrades from one to the other."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import click
import pytest

CHECKOUT = Path(__file__).parents[2]


def wheel_of_checkout(folder, source=CHECKOUT):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def wheel_of_commit(folder, commit):
    if not (CHECKOUT / ".git").exists():
        pytest.skip(f"{commit} is built from git's history, and this copy has none")
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"git's history lacks {commit}, as in a shallow clone")
    (source := folder / "source").mkdir(parents=True)
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    return wheel_of_checkout(folder, source)


class Installation:
    """It borrows the dependencies of the tests' own environment, so pip needs no network."""

    def __init__(self, cluster, name, wheel):
        self.cluster, self.folder = cluster, cluster.folder / name
        self.gpucheck = self.folder / "venv/bin/gpucheck"
        self.hooks = self.folder / "etc/slurm-gpucheck/hooks"
        venv.create(self.folder / "venv", symlinks=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": self.folder / "venv"}))
        (packages / "dependencies.pth").write_text(f"{Path(click.__file__).parents[1]}\n")
        self._install(wheel, "--ignore-installed")

    def upgrade(self, wheel):
        self._install(wheel, "--upgrade")

    def run(self, *arguments):
        return self.cluster.control("exec", self.gpucheck, *arguments, check=False)

    def _install(self, wheel, option):
        pip = [self.folder / "venv/bin/python", "-m", "pip", "install", "--no-index", "--no-deps"]
        subprocess.run([*pip, option, wheel], check=True, capture_output=True)
        self.cluster.run(self.gpucheck, "install", "--prefix", self.folder)
