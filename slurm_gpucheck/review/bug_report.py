"""NVIDIA's own bug report, which its support asks for in an RMA."""

import gzip
import pwd
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.probes import programs
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.review.anonymous import without_process_names
from slurm_gpucheck.system.locations import find_program

PROGRAM = "nvidia-bug-report.sh"
SECONDS = 300.0
_MOST_BYTES = 64 << 20
_USERS_IDS = range(1000, 65534)
# Where the report names a process or a user. Group 1 is kept, and the rest of the match is removed.
_ABOUT_USERS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"(^ +Process ID +: .*\n(?: +Type +: .*\n)? +Name +: ).*",  # nvidia-smi --query
        r"(^\|.* \d+ +(?:M\+)?(?:C\+G|C|G) +)\S.*",  # nvidia-smi's table of processes
        r"(\b[Cc]omm[:=] ?|\btask[:=]|Killed process \d+ |\bINFO: task ).*",
        r"(/home/|/users/|/scratch/)\S+",
        r"(^\[[ \d.]+\] |kernel: ).*(?=\[\d+\]: segfault| invoked oom-killer)",
    )
]


@dataclass(frozen=True)
class RunBugReport(Task[str]):
    """Gives the report's text, or nothing if the program is not installed."""

    def run(self, config: Config) -> str:
        program = find_program(PROGRAM)
        if program is None:
            return ""
        with tempfile.TemporaryDirectory() as folder:
            try:
                # Safe mode leaves out the queries that can hang on a broken GPU.
                done = programs.run(["env", f"--chdir={folder}", program, "--safe-mode"], SECONDS)
                text = _text_in(Path(folder))
            except (OSError, EOFError) as error:
                raise GpucheckError(str(error)) from None
        if not text:
            raise GpucheckError(f"it wrote no report, and said: {done.first_line}")
        return without_users(text)


def _text_in(folder: Path) -> str:
    """The script compresses its report only where gzip is installed."""
    for path in folder.glob("nvidia-bug-report.log*"):
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise OSError(f"its report is larger than {_MOST_BYTES >> 20} MiB")
        return data.decode(errors="replace")
    return ""


def without_users(text: str) -> str:
    text = "\n".join(map(without_process_names, text.split("\n")))
    for pattern in _ABOUT_USERS:
        text = pattern.sub(r"\1(removed)", text)
    logins = {user.pw_name for user in pwd.getpwall() if user.pw_uid in _USERS_IDS} - {"nvidia"}
    return re.sub(r"\w[\w.]*", lambda word: "(removed)" if word[0] in logins else word[0], text)
