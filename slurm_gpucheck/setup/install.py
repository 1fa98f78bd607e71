"""Laying out hooks, config and the sweeper's unit, with this environment's absolute paths."""

import compileall
import importlib.util
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
from click import shell_completion

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.setup.layout import (
    DEFAULT_COMMAND,
    DEFAULT_ETC,
    HOOKS,
    PACKAGE,
    PLUGIN,
    Layout,
    program,
    shipped,
)
from slurm_gpucheck.slurm.model import Location
from slurm_gpucheck.system.files import write_atomically
from slurm_gpucheck.system.locations import DEFAULT_STATE_DIR

HOOK_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"  # as the shipped scripts spell it
HOOK_LIBRARIES = ("pynvml", "tomli")  # compiling these at each start would triple a prolog's time
COMPLETIONS = {
    shell_completion.BashComplete: "/usr/local/share/bash-completion/completions/gpucheck",
    shell_completion.ZshComplete: "/usr/local/share/zsh/site-functions/_gpucheck",
    shell_completion.FishComplete: "/usr/local/share/fish/vendor_completions.d/gpucheck.fish",
}
_DEFAULT_PATHS = re.compile("|".join((DEFAULT_ETC, DEFAULT_STATE_DIR, DEFAULT_COMMAND)))
# slurm.conf, systemd and sh each quote differently, and Slurm reads a hook's path as a glob.
_PLAIN_PATH = re.compile(r"[\w/.,+@~=-]+")


class InstalledFile(NamedTuple):
    outcome: str  # wrote, kept, compiled or skipped
    path: str
    note: str = ""


class Installer:
    def __init__(self, layout: Layout, slurm: Location) -> None:
        self.layout, self.slurm = layout, slurm
        self.command, self.hook = program("gpucheck"), program("gpucheck-hook")
        # Hooks and the unit start in a bare environment, so these are written into them.
        self.environment = layout.environment
        if slurm.conf:
            self.environment["SLURM_CONF"] = slurm.conf
        self.search_path = HOOK_PATH
        if slurm.bin_dir and slurm.bin_dir not in HOOK_PATH.split(":"):
            self.search_path = f"{slurm.bin_dir}:{HOOK_PATH}"

    def run(self) -> list[InstalledFile]:
        self._verify()
        umask = os.umask(0o022)  # users read the config and state; only the owner may change a hook
        try:
            self.layout.state_dir.mkdir(parents=True, exist_ok=True)
            (self.layout.etc / "healthcheck.d").mkdir(parents=True, exist_ok=True)
            return [*self._etc(), *self._hooks(), self._plugin(), self._unit(), *self._shell(), *_bytecode()]
        except OSError as error:
            advice = "; run as root, or give --prefix" if isinstance(error, PermissionError) else ""
            raise GpucheckError(f"cannot write {error.filename}: {error.strerror}{advice}") from None
        finally:
            os.umask(umask)

    def filled(self, folder: str, name: str) -> str:
        """A shipped file, with this installation's paths."""
        paths = {
            DEFAULT_ETC: self.layout.etc,
            DEFAULT_STATE_DIR: self.layout.state_dir,
            DEFAULT_COMMAND: self.command,
        }
        text = (shipped(folder) / name).read_text(encoding="utf-8")
        return _DEFAULT_PATHS.sub(lambda found: str(paths[found[0]]), text)

    def _verify(self) -> None:
        paths = [str(self.layout.etc), str(self.command), *self.environment.values()]
        for path in paths + self.search_path.split(":"):
            if not _PLAIN_PATH.fullmatch(path):
                raise GpucheckError(
                    f"{path!r} has a space or a sign that slurm.conf or systemd would misread"
                )
        if not os.access(self.hook, os.X_OK):
            raise GpucheckError(
                f"{self.hook} is missing: install the package with pip, then run its gpucheck"
            )

    def _etc(self) -> Iterator[InstalledFile]:
        """A site edits these, so they are written once. Only the examples follow an upgrade."""
        for name in sorted(file.name for file in shipped("etc").iterdir() if file.is_file()):
            target = self.layout.etc / name
            if os.path.lexists(target) and not name.endswith(".example"):
                yield InstalledFile("kept", str(target))
            else:
                yield _write(target, self.filled("etc", name))

    def _hooks(self) -> Iterator[InstalledFile]:
        exports = "".join(f'export {name}="${{{name}:-{path}}}"\n' for name, path in self.environment.items())
        for name in HOOKS.values():
            text = self.filled("hooks", name).replace(HOOK_PATH, self.search_path)
            text = text.replace("hook=gpucheck-hook\n", f"{exports}hook={self.hook}\n")
            yield _write(self.layout.hooks / name, text, executable=True)

    def _plugin(self) -> InstalledFile:
        source, plugin = self.layout.hooks / f"{PLUGIN}.c", self.layout.hooks / f"{PLUGIN}.so"
        _write(source, self.filled("hooks", source.name))
        headers = [f"-I{Path(self.slurm.bin_dir).parent}/include"] if self.slurm.bin_dir else []
        command = ["cc", "-shared", "-fPIC", "-O2", *headers, str(source), "-o"]
        partial = plugin.with_suffix(".partial")  # a running srun has the old one mapped
        try:
            subprocess.run([*command, partial], capture_output=True, check=True, timeout=120)
        except (OSError, subprocess.SubprocessError):
            build = shlex.join([*command, str(plugin)])
            return InstalledFile(
                "skipped", str(plugin), f"optional; with a compiler and Slurm's headers: {build}"
            )
        partial.replace(plugin)
        return InstalledFile("compiled", str(plugin))

    def _unit(self) -> InstalledFile:
        environment = self.environment | {"PATH": self.search_path}
        lines = "".join(f"Environment={name}={value}\n" for name, value in environment.items())
        text = self.filled("systemd", self.layout.unit.name)
        return _write(self.layout.unit, text.replace("ExecStart=", f"{lines}ExecStart=", 1))

    def _shell(self) -> Iterator[InstalledFile]:
        for shell, path in COMPLETIONS.items():
            script = shell(click.Command("gpucheck"), {}, "gpucheck", "_GPUCHECK_COMPLETE").source()
            yield _write(self.layout.below(path), script)
        link = self.layout.below(DEFAULT_COMMAND)
        if link.is_symlink() or not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(self.command)
            yield InstalledFile("wrote", str(link))
        settings = self.layout.environment | {"PATH": f'{link.parent}:"$PATH"'}
        exports = "".join(f"export {name}={value}\n" for name, value in settings.items())
        completion = self.layout.below(COMPLETIONS[shell_completion.BashComplete])
        yield _write(
            self.layout.etc / "env.sh",
            f"# Source this to use this installation of slurm-gpucheck.\n{exports}"
            f'[ -z "${{BASH_VERSION:-}}" ] || . {completion}\n',
        )


def _write(path: Path, text: str, *, executable: bool = False) -> InstalledFile:
    path.parent.mkdir(parents=True, exist_ok=True)
    if executable:
        # Never a moment without the x bit: Slurm would drain the node for it.
        staged = path.with_name(f".{path.name}.new")
        write_atomically(staged, text)
        staged.chmod(0o755)
        staged.replace(path)
    else:
        write_atomically(path, text)
    return InstalledFile("wrote", str(path))


def _bytecode() -> Iterator[InstalledFile]:
    """Nodes often cannot write to the environment, and would compile it again in every hook."""
    paths = [PACKAGE]
    for library in HOOK_LIBRARIES:
        spec = importlib.util.find_spec(library)
        if spec and spec.origin:
            origin = Path(spec.origin)
            paths.append(origin.parent if origin.name.startswith("__init__.") else origin)
    for path in paths:
        compile_path = compileall.compile_dir if path.is_dir() else compileall.compile_file
        if compile_path(path, quiet=2):
            yield InstalledFile("compiled", str(path))
        else:
            yield InstalledFile("skipped", str(path), "cannot write its bytecode")
