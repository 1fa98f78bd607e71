"""The lines that add our hooks to slurm.conf without losing any of the site's settings."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from slurm_gpucheck.setup.layout import HOOKS
from slurm_gpucheck.slurm.site_config import SiteConfig

_LISTS = ("PrologFlags", "SchedulerParameters")
FORCED_REQUEUE_RELEASE = (23, 2)


def merged_lines(example: str, site: SiteConfig) -> Iterator[str]:
    """The settings of the shipped example, changed so that they keep what the site has."""
    wanted = dict(re.findall(r"^(\w+)=(.*)$", example, re.MULTILINE))
    if site.release >= FORCED_REQUEUE_RELEASE and site.number("JobRequeue") == 0:
        wanted["PrologFlags"] += ",ForceRequeueOnFail"
    for key, value in wanted.items():
        if key in _LISTS:
            yield site.line_with(key, value)
        elif key not in HOOKS:
            yield f"{key}={site.number(key) or value}"
        else:
            yield hook_line(key, Path(value), site)


def hook_line(key: str, hook: Path, site: SiteConfig) -> str:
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
