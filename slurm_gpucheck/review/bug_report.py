"""The vendor's own bug report, which its support asks for in an RMA."""

import pwd
import re
from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.review.anonymous import without_process_names
from slurm_gpucheck.vendors import upkeep

SECONDS = 300.0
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
class RunBugReport(Task[dict[str, str]]):
    """Gives the report by its file's name, or nothing if the vendor's program is not installed."""

    def run(self, config: Config) -> dict[str, str]:
        vendor = upkeep.of_this_node()
        try:
            text = vendor.report(SECONDS)
        except GpucheckError as error:
            raise GpucheckError(f"{vendor.REPORT_PROGRAM}: {error}") from None
        return {vendor.REPORT_FILE: without_users(text)} if text else {}


def without_users(text: str) -> str:
    text = "\n".join(map(without_process_names, text.split("\n")))
    for pattern in _ABOUT_USERS:
        text = pattern.sub(r"\1(removed)", text)
    logins = {user.pw_name for user in pwd.getpwall() if user.pw_uid in _USERS_IDS} - {"nvidia"}
    return re.sub(r"\w[\w.]*", lambda word: "(removed)" if word[0] in logins else word[0], text)
