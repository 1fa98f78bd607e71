"""Finding Slurm for the demo, or unpacking the system's packages of it into a cache, without root."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from slurm_gpucheck.model.errors import GpucheckError

_PACKAGES = ("slurmctld", "slurmd", "slurm-client", "munge")
_PROGRAMS = ("slurmctld", "slurmd", "slurmstepd", "sinfo", "munged")
_SYSTEM_PATH = "/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"


class Installation(NamedTuple):
    """Each field is a list of folders, with colons between them."""

    path: str
    libraries: str = ""
    plugins: str = ""

    def program(self, name: str) -> str | None:
        """Debian's packages link the plain names only when they are installed."""
        return shutil.which(name, path=self.path) or shutil.which(f"{name}-wlm", path=self.path)

    @property
    def complete(self) -> bool:
        return all(map(self.program, _PROGRAMS))


def find(say: Callable[[str], None]) -> Installation:
    system = Installation(f"{os.environ.get('PATH', '')}:{_SYSTEM_PATH}")
    if system.complete:
        return system
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "slurm-gpucheck")
    if not (cache / "complete").exists():
        if not shutil.which("apt-get"):
            raise GpucheckError(
                "the demo needs Slurm and munge: install them with this system's package manager"
            )
        say(f"Slurm is not installed, so its packages are unpacked into {cache}.")
        _unpack(cache)
    tree = cache / "tree"
    plugins = [str(folder) for top in (tree, Path("/")) for folder in top.glob("usr/lib/*/slurm-wlm")]
    libraries = ":".join([*plugins, *map(str, tree.glob("**/lib/*-linux-gnu"))])
    return Installation(f"{tree}/usr/sbin:{tree}/usr/bin:{system.path}", libraries, ":".join(plugins))


def _unpack(cache: Path) -> None:
    def run(*command: str) -> str:
        done = subprocess.run(command, cwd=cache / "debs", capture_output=True, text=True, timeout=600)
        if done.returncode:
            raise GpucheckError(f"Slurm could not be fetched: {done.stderr.strip()[-400:]}")
        return done.stdout

    for folder in ("lists/partial", "debs", "archives/partial"):
        (cache / folder).mkdir(parents=True, exist_ok=True)
    apt = (
        "apt-get",
        "-q",
        f"-oDir::State::Lists={cache}/lists",
        f"-oDir::Cache={cache}",
        "-oDebug::NoLocking=1",
    )
    run(*apt, "update")
    plan = run(*apt, "install", "--simulate", "--no-install-recommends", *_PACKAGES)
    run(*apt, "download", *re.findall(r"(?m)^Inst (\S+)", plan))
    for package in (cache / "debs").glob("*.deb"):
        run("dpkg-deb", "--extract", str(package), str(cache / "tree"))
    (cache / "complete").touch()
