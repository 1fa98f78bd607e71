"""What py-spy writes: a recording in speedscope's format, or one dump as JSON."""

import json
import re
from collections import Counter
from typing import Any, NamedTuple

from slurm_gpucheck.jobs.live.samples import Stack
from slurm_gpucheck.model.text import one_line

_MAX_STACKS = 6
_MAX_FRAMES = 48
_LIBRARY_FILE = re.compile(r"^.*(?:-packages/|/lib(?:64)?/(?=python\d))(.+)$")
_OUTERMOST_OF_MAIN = ("<module> ", "_run_module_as_main ")


class Dump(NamedTuple):
    pid: int
    frames: tuple[str, ...]
    holds_gil: bool


def parse_recording(text: str | bytes) -> tuple[Stack, ...]:
    """The main thread's commonest stacks. Raises ValueError, KeyError or TypeError on anything else."""
    recording = json.loads(text)
    names = [_frame(frame["name"], frame["file"], frame["line"]) for frame in recording["shared"]["frames"]]
    threads = {
        profile["name"]: Counter(
            tuple(names[index] for index in reversed(sample)) for sample in profile["samples"] if sample
        )
        for profile in recording["profiles"]
    }
    for name, counts in threads.items():
        if counts and _is_main(name, counts.most_common(1)[0][0]):
            total = counts.total()
            commonest = counts.most_common(_MAX_STACKS)
            return tuple(Stack(frames[:_MAX_FRAMES], count / total) for frames, count in commonest)
    return ()


def parse_dump(text: str | bytes) -> Dump | None:
    """The main thread in the output of `py-spy dump --json`. Raises as parse_recording does."""
    for thread in json.loads(text):
        frames = tuple(_frame(*_dumped(frame)) for frame in thread["frames"])
        if frames and _is_main(thread["thread_name"] or "", frames):
            return Dump(int(thread["pid"]), frames[:_MAX_FRAMES], bool(thread["owns_gil"]))
    return None


def _dumped(frame: dict[str, Any]) -> tuple[str, str, int]:
    return frame["name"], frame["filename"], frame["line"]


def _frame(function: str, path: str, line: int) -> str:
    """A library's file keeps the end of its path; the job's own files keep only their names."""
    library = _LIBRARY_FILE.search(path)
    file = library[1] if library else path.rpartition("/")[2]
    return f"{one_line(function, 80)} ({one_line(file, 120)}:{int(line)})"


def _is_main(thread_name: str, frames: tuple[str, ...]) -> bool:
    """Threads have names only in a program that imports threading."""
    return "MainThread" in thread_name or frames[-1].startswith(_OUTERMOST_OF_MAIN)
