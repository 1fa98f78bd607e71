"""Does Slurm run our hooks, and can it run them safely?"""

import glob
import os
import re
import shlex
import shutil
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from slurm_gpucheck.config import config_path
from slurm_gpucheck.setup.conf_lines import hook_line
from slurm_gpucheck.setup.diagnosis import REINSTALL, Diagnosis, fault, good, warning
from slurm_gpucheck.setup.install import HOOK_PATH
from slurm_gpucheck.setup.layout import HOOKS, program
from slurm_gpucheck.slurm.site_config import SiteConfig
from slurm_gpucheck.system.locations import DEFAULT_CONFIG

_SCRIPT_CHARACTERS = 1 << 16  # only this much of a script is searched


def diagnose_hooks(site: SiteConfig) -> Iterator[Diagnosis]:
    for key, name in HOOKS.items():
        scripts = _scripts(site, key)
        problems = [problem for script in scripts for problem in _cannot_run(name, script)]
        ours = next((hook for script in scripts for hook in _our_hooks_in(script)), None)
        if ours:
            problems += [*_others_can_replace(name, ours), *_checks_nothing(name, ours)]
            yield from problems or [good(name, f"Slurm runs {ours}")]
        else:
            yield from problems or [_absent(key, site)]


def _scripts(site: SiteConfig, key: str) -> list[Path]:
    """Slurm reads each value as a glob."""
    return [Path(path) for pattern in site.values(key) for path in sorted(glob.glob(pattern) or [pattern])]


def _absent(key: str, site: SiteConfig) -> Diagnosis:
    hook = Path(config_path()).absolute().parent / "hooks" / HOOKS[key]
    fix = hook_line(key, hook, site) if hook.exists() else "gpucheck install"
    if key == "HealthCheckProgram":
        return warning(HOOKS[key], f"{key} does not run our hook, so idle nodes go unchecked", fix)
    return fault(HOOKS[key], f"{key} does not run our hook", fix)


def _text(script: Path) -> str:
    try:
        with open(script, encoding="utf-8", errors="replace") as file:
            return file.read(_SCRIPT_CHARACTERS)
    except OSError:
        return ""


def _our_hooks_in(script: Path) -> Iterator[Path]:
    """The script if it calls the hook program, or the hook of ours that a site's script calls."""
    code = re.sub(r"(?m)^\s*#.*", "", _text(script))
    if "gpucheck-hook" in code:
        yield script
    for called in re.findall(rf"/[^\s\"']*/(?:{'|'.join(HOOKS.values())})\b", code):
        if "gpucheck-hook" in _text(Path(called)):
            yield Path(called)


def _cannot_run(name: str, script: Path) -> Iterator[Diagnosis]:
    """Slurm drains the node for any script that it cannot run, whoever it belongs to."""
    if not script.exists():
        yield fault(name, f"{script} does not exist on this machine", REINSTALL)
    elif not script.stat().st_mode & stat.S_IXUSR:
        yield fault(name, f"{script} is not executable", shlex.join(["chmod", "755", str(script)]))


def _others_can_replace(name: str, path: Path) -> Iterator[Diagnosis]:
    """Hooks run as root, so whoever can replace one is root."""
    real = path.resolve()
    for part in (real, *real.parents):
        status = part.stat()
        if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not status.st_mode & stat.S_ISVTX:
            fix = shlex.join(["chmod", "go-w", str(part)])
            yield warning(name, f"root runs {path}, but others can write to {part}", fix)
            return
        if status.st_uid:
            fix = shlex.join(["chown", "root", str(part)])
            yield warning(name, f"root runs {path}, but uid {status.st_uid} owns {part}", fix)
            return


def _checks_nothing(name: str, script: Path) -> Iterator[Diagnosis]:
    """A hook of ours exits 0 when its program is broken, so nothing else would show it."""
    text = _text(script)
    named = re.search(r"(?m)^hook=(\S+)$", text)
    if not named:
        return  # a site's own wrapper
    yield from _cannot_run(name, script)
    found = shutil.which(named[1], path=HOOK_PATH)
    if not found or not _starts(found):
        fix = f"{program('gpucheck')} install  # with the same --prefix as before"
        yield fault(name, f"{script} checks nothing: {named[1]} does not start", fix)
        return
    yield from _others_can_replace(name, Path(found))
    setting = re.search(r"GPUCHECK_CONFIG:-([^}]+)}", text)
    theirs = setting[1] if setting else DEFAULT_CONFIG
    if os.path.realpath(theirs) != os.path.realpath(config_path()):
        message = f"{script} reads {theirs}, but this shell reads {config_path()}"
        yield warning(name, message, f". {os.path.dirname(theirs)}/env.sh")


def _starts(hook: str) -> bool:
    """With no phase the program checks nothing and prints its usage, unless its Python is broken."""
    try:
        done = subprocess.run([hook], env={}, capture_output=True, text=True, errors="replace", timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode not in (126, 127) and "Traceback" not in done.stderr
