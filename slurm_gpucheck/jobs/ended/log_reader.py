"""Streaming a job's output in bounded memory.

One RE2 automaton passes over the bytes, and only the lines where it stops are read in Python.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable

from slurm_gpucheck.jobs.ended import launchers
from slurm_gpucheck.jobs.ended.log import Hit, Log, Place, Speaker
from slurm_gpucheck.jobs.ended.signatures import HARDWARE, Match, PatternSet, Signatures, any_of
from slurm_gpucheck.jobs.ended.speakers import (
    RANK_IN_GROUP,
    RANK_LABEL,
    speaker_of,
    split_by_rank,
    without_labels,
)

STEPS_THAT_SHOW_LIFE = 3  # a job that takes this many more steps has outlived an error
_LONGEST_LINE = 4096
_KEPT_TEXT = 300
_LEAD_TEXT = 70
_MOST_HITS = 60_000
_MOST_REPEATS = 4_000  # lines that tell nothing new, after which their pattern is sought no more
_MOST_LAUNCHER_LINES = 150_000
_BYTES_FOR_STEPS = 1 << 14  # of the text before a line, in which to look for training steps
_BYTES_FOR_TRACEBACK = 1 << 13
_BYTES_FOR_RANKS = 1 << 18
_FIELDS_THAT_SET_APART = ("kind", "peer", "group", "absent")  # two lines of one process and signature
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]")
_STEP = re.compile(
    rb"(?i)\b(?:(?:global_|train_)?step|iter|iteration|epoch|batch|(?:num_)?updates?)"
    rb"['\"]?[ :=\[]{1,12}\"?(\d[\d.]{0,12})|\| {0,9}(\d{1,12})/\d+ \["
)
# The line before a traceback that Python prints and then goes on.
_SURVIVED = re.compile(rb"(Exception ignored|Error in atexit|--- Logging error)[^\n]*\n[^\n]*$")
# A distributed checkpoint has every rank print the traceback of the one that failed.
_QUOTED_RANK = re.compile(rb" recent call last\): \(RANK (\d{1,7})\)")
_ERROR_WORDS = re.compile(rb"(?i)error|fail|timeout|abort|rank\d+\]:\[[EW]")


def sought_patterns(signatures: Signatures) -> dict[str, str]:
    return signatures.sought() | {f"launcher {kind}": text for kind, text in launchers.PATTERNS.items()}


def _excerpt(line: str, start: int) -> str:
    """The line without its labels, or the part that matters if that comes late in it."""
    text = without_labels(line)
    start -= len(line) - len(text)
    if start > _LEAD_TEXT:
        whole_words = text[start - _LEAD_TEXT // 2 : start].partition(" ")[2]
        text = f"... {whole_words}{text[start:]}"
    return text[:_KEPT_TEXT]


def _are_all_frames(text: bytes) -> bool:
    """Whether the line after this text, which follows the word "Traceback", ends that traceback."""
    return all(b"  " in frame for frame in text.splitlines()[1:])


def _as_stated(speaker: Speaker, fields: dict[str, str]) -> Speaker:
    """What a signature's groups found overrules the line's labels."""
    if "rank" in fields and re.fullmatch(r"\d{1,7}", fields["rank"]):
        speaker = speaker._replace(rank=int(fields["rank"]))
    if "node" in fields:
        speaker = speaker._replace(node=fields["node"])
    if "device" in fields:
        speaker = speaker._replace(device=fields["device"])
    return speaker


class LogReader:
    """Reads any number of files, one after another."""

    def __init__(self, signatures: Signatures) -> None:
        self.signatures = signatures
        self.patterns = sought_patterns(signatures)
        self.finder = any_of(self.patterns.values())
        self.launcher_kinds = PatternSet(launchers.PATTERNS)

    def read(self, blocks: Iterable[bytes], file: int, rank: int | None = None) -> Log:
        """`rank` is the one whose output the whole file is, if its name says so."""
        reading = _Reading(self, file, rank)
        rest = b""
        held: deque[bytes] = deque()  # the last two blocks, which are the end if no more come
        for block in blocks:
            if len(held) == 2:
                reading.scan(held.popleft())
            data = rest + block.replace(b"\r", b"\n")  # progress bars end their lines with a return
            end = data.rfind(b"\n") + 1
            if len(data) - end > _LONGEST_LINE:
                end = len(data) - _LONGEST_LINE
            held.append(data[:end])
            rest = data[end:]
        reading.scan_the_end(b"".join([*held, rest]))
        return reading.finish()


class _Reading:
    def __init__(self, reader: LogReader, file: int, rank: int | None) -> None:
        self._reader, self._file, self._file_rank = reader, file, rank
        self._finder = reader.finder
        self._log = Log()
        self._launcher = launchers.LauncherLines(self._log)
        self._hits: dict[tuple[object, ...], Hit] = {}
        self._repeats: Counter[str] = Counter()
        self._dropped: set[str] = set()
        self._ranks: set[int] = set()
        self._offset = 0
        self._recent_steps: list[bytes] = []

    def scan(self, data: bytes) -> None:
        if self._offset == 0:
            opening = data[:_BYTES_FOR_RANKS].decode(errors="replace")
            self._ranks.update(map(int, RANK_LABEL.findall(opening)))
        done = 0
        while done < len(data) and (found := self._finder.search(data, done)):
            at = found.start()
            start = max(data.rfind(b"\n", done, at) + 1, done, at - _LONGEST_LINE)
            end = data.find(b"\n", at, at + _LONGEST_LINE)
            if end < 0:
                end = min(len(data), at + _LONGEST_LINE)
            if start > done:
                self._count_steps(data, done, start)
            self._read_line(data, start, end)
            done = end + 1
        self._count_steps(data, done, len(data))
        self._offset += len(data)

    def scan_the_end(self, data: bytes) -> None:
        """A job's last lines matter most, so every pattern gets a new allowance for them."""
        self._finder = self._reader.finder
        self._repeats.clear()
        self._dropped.clear()
        self.scan(data)

    def finish(self) -> Log:
        self._launcher.finish()
        self._log.hits = sorted(self._hits.values(), key=lambda hit: hit.place)
        self._log.ranks_seen = sorted(self._ranks)
        self._log.size = self._offset
        return self._log

    def _count_steps(self, data: bytes, start: int, end: int) -> None:
        """Counts new step numbers, since many ranks may each print the same step."""
        counted = 0
        for line in data[max(start, end - _BYTES_FOR_STEPS) : end].split(b"\n"):
            found = _STEP.search(line)
            if not found or _ERROR_WORDS.search(line):
                continue
            number = b" ".join(step or count for step, count in _STEP.findall(line))
            if number not in self._recent_steps:
                self._recent_steps = [*self._recent_steps[-3:], number]
                self._log.steps += 1
                counted += 1
                if counted > STEPS_THAT_SHOW_LIFE:
                    return

    def _read_line(self, data: bytes, start: int, end: int) -> None:
        whole = _COLOUR.sub("", data[start:end].decode(errors="replace")).lstrip("\ufeff\0").rstrip()
        place = Place(self._file, self._offset + start, self._log.steps)
        is_known = False
        for line in split_by_rank(whole):
            kinds = self._reader.launcher_kinds.matching(line)
            match = self._reader.signatures.match(line)
            if not kinds and not match:
                continue
            is_known = True
            speaker = speaker_of(line)
            for kind in kinds:
                self._launcher.read(kind, line, speaker, place)
                self._count_repeat(f"launcher {kind}", kind == "world_size")
            if match:
                before = data[max(0, start - _BYTES_FOR_TRACEBACK) : start]
                self._keep(match, line, self._true_speaker(speaker, before), place, before)
        if not is_known:  # a harmless line, which may fill the file
            self._repeats["harmless"] += 1
            if self._repeats["harmless"] > _MOST_REPEATS:
                for name in self._reader.signatures.patterns.matching(whole):
                    if name in self._reader.patterns:
                        self._count_repeat(name, True)

    def _true_speaker(self, speaker: Speaker, before: bytes) -> Speaker:
        """A message of several lines has its label on the first only."""
        if speaker.rank is not None:
            return speaker
        if before.endswith(b"Last error:\n"):
            first_line = before.split(b"\n")[-4:][0].decode(errors="replace")
            return speaker._replace(rank=speaker_of(first_line).rank)
        return self._launcher.traceback_owner(speaker) or speaker._replace(rank=self._file_rank)

    def _keep(self, match: Match, line: str, speaker: Speaker, place: Place, before: bytes) -> None:
        """Keeps a process's first line of each kind, or a later one if the job took steps between."""
        fields, row = match.fields, self._reader.signatures.rows[match.name]
        lead_in, _, frames = before.rpartition(b"Traceback (most")
        lead_in = lead_in[-300:]
        if lead_in and _SURVIVED.search(lead_in) and _are_all_frames(frames) and row.weight < HARDWARE:
            self._count_repeat(match.name, True)
            return
        if (quoted := _QUOTED_RANK.match(frames)) and _are_all_frames(frames):
            speaker = Speaker(int(quoted[1]))
        if "sequence" in fields and (in_group := RANK_IN_GROUP.search(line)):
            fields["rank_in_group"] = in_group[1]
        speaker = _as_stated(speaker if row.blames_speaker else Speaker(), fields)
        key = (match.name, speaker, *map(fields.get, _FIELDS_THAT_SET_APART))
        known = self._hits.get(key)
        only_the_last_counts = row.role == "last" or "restart" in fields
        is_full = len(self._hits) >= _MOST_HITS
        if known is None or only_the_last_counts or place.steps - known.place.steps >= STEPS_THAT_SHOW_LIFE:
            if known is None and is_full:
                self._hits.popitem()
                self._note_skipped(match.name)
            text = _excerpt(line, match.start)
            in_traceback = b'File "' in before[-1500:]
            is_chained = b"above exception" in lead_in
            self._hits[key] = Hit(match.name, speaker, place, text, fields, in_traceback, is_chained)
        self._count_repeat(match.name, known is not None or is_full)

    def _count_repeat(self, name: str, tells_nothing_new: bool) -> None:
        """Stops seeking a pattern that floods the file, which would cost Python's time on every line."""
        if name.startswith("launcher ") and not tells_nothing_new:
            allowance = _MOST_LAUNCHER_LINES
        elif tells_nothing_new:
            allowance = _MOST_REPEATS + 4 * len(self._hits)  # each rank prints a line a few times
        else:
            return
        self._repeats[name] += 1
        if self._repeats[name] > allowance and name not in self._dropped:
            self._dropped.add(name)
            self._note_skipped(name)
            patterns = self._reader.patterns.items()
            self._finder = any_of(text for each, text in patterns if each not in self._dropped)

    def _note_skipped(self, name: str) -> None:
        row = self._reader.signatures.rows.get(name)
        if row and row.role != "finished" and name not in self._log.skipped:
            self._log.skipped.append(name)
