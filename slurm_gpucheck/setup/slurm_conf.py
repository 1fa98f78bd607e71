"""The site's Slurm settings, and the lines that add our hooks to them without losing any."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from slurm_gpucheck.setup.layout import HOOKS
from slurm_gpucheck.slurm.runner import Runner

_USUAL_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
_UNSET = ("(null)", "N/A", "NONE", "0 sec", "65534")
_LISTS = ("PrologFlags", "SchedulerParameters")


def is_configured(runner: Runner) -> bool:
    """With no slurm.conf, Slurm's commands search DNS for a controller or wait for the file to appear."""
    named = runner.environment().get("SLURM_CONF")
    if named:
        return os.path.exists(named)
    beside_the_commands = Path(runner.program("scontrol")).resolve().parents[1] / "etc/slurm.conf"
    usual = [*_USUAL_FILES, str(beside_the_commands)]
    return "SLURM_CONF_SERVER" in os.environ or any(map(os.path.exists, usual))


class SiteSettings:
    """What `scontrol show config` prints. A key that is not set has no value."""

    def __init__(self, text: str = "") -> None:
        self._values: dict[str, list[str]] = {}
        for key, value in re.findall(r"^(\w+)(?:\[\d+\])?[ \t]*= (.*?)[ \t]*$", text, re.MULTILINE):
            if value and value not in _UNSET:
                self._values.setdefault(key, []).append(value)

    @classmethod
    def read(cls, runner: Runner) -> "SiteSettings":
        return cls(runner.run("scontrol", "show", "config"))

    def values(self, key: str) -> list[str]:
        """From Slurm 24.05, a key such as Prolog can have several."""
        return self._values.get(key, [])

    def text(self, key: str) -> str:
        return ",".join(self.values(key))

    def number(self, key: str) -> int | None:
        """The first number in a value such as `30 sec` or `slurm(64030)`."""
        found = re.search(r"(?:^|\()(\d+)", self.text(key))
        return int(found[1]) if found else None

    def lacks(self, key: str, words: str) -> list[str]:
        present = self.text(key).lower().split(",")
        return [word for word in words.split(",") if word.lower() not in present]

    def line_with(self, key: str, words: str) -> str:
        """The slurm.conf line that adds words to a comma-separated setting."""
        return f"{key}={','.join([*self.values(key), *self.lacks(key, words)])}"

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.text("SLURM_VERSION"))[:2]))


def merged_lines(example: str, site: SiteSettings) -> Iterator[str]:
    """The settings of the shipped example, changed so that they keep what the site has."""
    wanted: Mapping[str, str] = dict(re.findall(r"^(\w+)=(.*)$", example, re.MULTILINE))
    for key, value in wanted.items():
        if key in _LISTS:
            yield site.line_with(key, value)
        elif key not in HOOKS:
            yield f"{key}={site.number(key) or value}"
        else:
            yield hook_line(key, Path(value), site)


def hook_line(key: str, hook: Path, site: SiteSettings) -> str:
    """The line that has Slurm run a hook of ours. Where the site has its own, the way to run both."""
    present = site.values(key)
    if not present or str(hook) in present:
        return f"{key}={hook}"
    theirs = present[0]
    if key == "HealthCheckProgram":
        link = shlex.join(["ln", "-s", theirs, f"{hook.parents[1]}/healthcheck.d/"])
        return f"{key}={hook}  # to keep your own, first run: {link}"
    if theirs.endswith("/*"):
        # Slurm runs a folder in reverse order, so ours goes first and sees the node before a clean-up.
        link = shlex.join(["ln", "-s", str(hook), f"{theirs.removesuffix('*')}zz-gpucheck"])
        return f"# Keep {key}={theirs}, and run: {link}"
    return f"# Keep {key}={theirs}, and add this line near its top: {hook} || exit"
