"""The cases that a GPU got wrong, kept on its node so that every later test starts with them."""

import json
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from slurm_gpucheck.checks.registry import warn
from slurm_gpucheck.deep.checks.compute.results import Case
from slurm_gpucheck.deep.checks.compute.wrong_results import Finished, WrongResult
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Action, Finding
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.remote import codec
from slurm_gpucheck.system import files
from slurm_gpucheck.system.locations import state_dir

VERSION = 1
_MOST_FOR_A_GPU = 4


class KeptCase(NamedTuple):
    case: Case
    time: float  # at which it went wrong


class Record:
    """Those of the GPUs under test."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._kept: dict[str | None, list[KeptCase]] = {}
        self._problems: list[Finding] = []
        for gpu in gpus:
            try:
                self._kept[gpu.uuid] = _read(_path_of(gpu))
            except GpucheckError as error:
                self._problems.append(
                    warn(gpu, f"once gave a wrong result, which cannot be replayed: {error}")
                )

    @property
    def cases(self) -> tuple[Case, ...]:
        return tuple(dict.fromkeys(kept.case for cases in self._kept.values() for kept in cases))

    def reminders(self, finished: Finished) -> list[Finding]:
        """A GPU that erred once errs again, so a later pass never comes without a word of it."""
        findings = list(self._problems)
        for gpu, result in finished:
            if kept := self._kept.get(gpu.uuid):
                day = time.strftime("%Y-%m-%d", time.localtime(kept[0].time))
                replayed = {case for case, _ in result.replayed}
                evidence = [
                    f"{old.case}: {'replayed first' if old.case in replayed else 'not replayed'}"
                    for old in kept
                ]
                text = f"gave a wrong result on {day}, and no later pass clears it"
                findings.append(warn(gpu, text, Action.NONE, *evidence, f"on record in {_path_of(gpu)}"))
        return findings

    def keep(self, found: Sequence[WrongResult]) -> list[Finding]:
        """The earliest cases stay. Returns a warning for each that could not be kept."""
        problems = []
        for wrong in found:
            kept = self._kept.get(wrong.gpu.uuid)  # a file that could not be read is not overwritten
            if wrong.case is None or kept is None:
                continue
            if len(kept) < _MOST_FOR_A_GPU and all(old.case != wrong.case for old in kept):
                kept.append(KeptCase(wrong.case, time.time()))
                try:
                    _write(_path_of(wrong.gpu), kept)
                except OSError as error:
                    problems.append(
                        warn(wrong.gpu, f"got {wrong.case} wrong, which could not be kept: {error}")
                    )
        return problems


def _path_of(gpu: Gpu) -> str:
    """By UUID, so that a new card in the slot starts clean."""
    return os.path.join(state_dir(), "wrong-results", f"{gpu.uuid}.json")


def _read(path: str) -> list[KeptCase]:
    if not os.path.exists(path):
        return []
    try:
        stored = json.loads(files.read_text(path, files.MIB))
        if stored["version"] != VERSION:
            raise GpucheckError(f"{path} has format {stored['version']!r:.20}: upgrade gpucheck on this node")
        cases: list[KeptCase] = codec.decode(list[KeptCase], stored["cases"])
    except (ValueError, KeyError, TypeError) as error:
        raise GpucheckError(f"{path} is damaged ({error})") from None
    return cases


def _write(path: str, cases: Sequence[KeptCase]) -> None:
    files.make_folder(os.path.dirname(path))
    text = json.dumps({"version": VERSION, "cases": codec.encode(cases)})
    files.write_atomically(path, text, durable=True)
