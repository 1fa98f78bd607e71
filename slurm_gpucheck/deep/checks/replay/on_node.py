"""On a node: running the site's command on each GPU, as an ordinary user."""

import hashlib
import os
import pwd
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.system import process
from slurm_gpucheck.vendors import programs

_KEPT_BYTES = 4096  # of the start of an output, to show where two differ
_LONGEST_LINE = 1 << 16  # a longer one is read in pieces
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "LANG")  # root's other variables may hold secrets


class Command(NamedTuple):
    words: Sequence[str]
    user: str
    folder: str
    lines: str  # a regular expression; only the lines that it is found in are compared
    seconds: float


class Outcome(NamedTuple):
    """Of one run on one GPU."""

    digest: str = ""  # of its output
    beginning: str = ""
    failure: str = ""  # why there is no output to compare


@dataclass(frozen=True)
class RunCommand(Task[list[list[Outcome]]]):
    """On all these GPUs at once. Answers with the runs of each; a GPU's runs end at its first failure."""

    command: Command
    gpus: Sequence[str]  # UUIDs
    runs: int

    def run(self, config: Config) -> list[list[Outcome]]:
        user = _ordinary_user(self.command.user)
        with ThreadPoolExecutor(len(self.gpus)) as pool:
            return list(pool.map(partial(self._on_one_gpu, user), self.gpus))

    def _on_one_gpu(self, user: pwd.struct_passwd, gpu: str) -> list[Outcome]:
        outcomes = []
        for _ in range(self.runs):
            outcomes.append(_run_once(self.command, user, gpu))
            if outcomes[-1].failure:
                break
        return outcomes


def _ordinary_user(name: str) -> pwd.struct_passwd:
    """Only root can change users, so anyone else runs the command as themselves."""
    try:
        user = pwd.getpwnam(name) if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    except (KeyError, ValueError):
        raise GpucheckError(f"this node has no user {name!r:.40}: set deep.checks.replay.user") from None
    if os.geteuid() == 0 and 0 in (user.pw_uid, user.pw_gid):
        raise GpucheckError(f"replay never runs as root or in its group: {name!r:.40} cannot be its user")
    return user


def _run_once(command: Command, user: pwd.struct_passwd, gpu: str) -> Outcome:
    with (
        tempfile.TemporaryDirectory(prefix="gpucheck-replay-", ignore_cleanup_errors=True) as parent,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as errors,
    ):
        scratch = _scratch_folder(parent, user)
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        env |= {"USER": user.pw_name, "LOGNAME": user.pw_name, "HOME": scratch, "TMPDIR": scratch}
        child = process.spawn(
            command.words,
            env | programs.environment_for([gpu]),
            inherits_env=False,
            cwd=command.folder or scratch,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            **_credentials(user),
        )
        code = _wait_and_end(child, command.seconds)
        if code is None:
            return Outcome(failure=f"did not finish in {command.seconds:g} s")
        if code:
            ending = f"exited with {code}" if code > 0 else f"was ended by signal {-code}"
            return Outcome(failure=f"{ending}{_last_words(errors)}")
        return _outcome_of(output, command.lines)


def _scratch_folder(parent: str, user: pwd.struct_passwd) -> str:
    """The parent stays ours, so the user cannot swap the folder that is removed afterwards."""
    scratch = os.path.join(parent, "home")
    os.mkdir(scratch, 0o700)
    os.chown(scratch, user.pw_uid, -1)
    os.chmod(parent, 0o711)
    return scratch


def _credentials(user: pwd.struct_passwd) -> dict[str, Any]:
    """As Popen takes them. The user's other groups may be what opens the GPUs' device files."""
    if os.geteuid() != 0:
        return {}
    groups = [group for group in os.getgrouplist(user.pw_name, user.pw_gid) if group != 0]
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}


def _wait_and_end(child: "subprocess.Popen[bytes]", seconds: float) -> int | None:
    """Its exit code, or None if its time ran out. Nothing that it started stays on the GPU."""
    try:
        return child.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        process.end(child)


def _last_words(errors: IO[bytes]) -> str:
    errors.seek(max(0, os.fstat(errors.fileno()).st_size - _KEPT_BYTES))
    lines = errors.read().decode(errors="replace").strip().splitlines()
    return f": {one_line(lines[-1], 120)}" if lines else ""


def _outcome_of(output: IO[bytes], pattern: str) -> Outcome:
    digest, beginning, has_text = hashlib.sha256(), b"", False
    for line in _lines_to_compare(output, pattern):
        digest.update(line)
        beginning += line[: _KEPT_BYTES - len(beginning)]
        has_text = has_text or bool(line.strip())
    if not has_text:
        return Outcome(failure="printed no line that `lines` matches" if pattern else "printed nothing")
    return Outcome(digest.hexdigest()[:16], beginning.decode(errors="replace"))


def _lines_to_compare(output: IO[bytes], pattern: str) -> Iterator[bytes]:
    wanted = re.compile(pattern.encode())
    output.seek(0)
    while line := output.readline(_LONGEST_LINE):
        if wanted.search(line):
            yield line
