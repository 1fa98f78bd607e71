"""Reading the runs in nccl-tests' tables, old and new, and in its `-J` files."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from slurm_gpucheck.tools.common import Unreadable, json_documents

_RANK = re.compile(r"Rank +(\d+) (?:Group +\d+ )?(?:Pid +(\d+) )? *on +(\S+) +device")
_ROW_START = re.compile(r"\s*(\d+)\s+\d+\s+[a-z]\w+(?:\s+|$)(?:[a-z]+(?:\s+|$))?")  # size, count, type, redop
_CELL = re.compile(r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?|N/A|-?inf|-?nan")
_LOG_AFTER_HOST = re.compile(r":\d+:\d+ \[-?\d+\] ")  # `node1:4100:4100 [0] NCCL INFO ...`
_ERROR_COLUMNS = ("#wrong", "error", "res")  # only the first is a count; the older two are a distance


class Rank(NamedTuple):
    number: int
    host: str
    pid: str


class Row(NamedTuple):
    size: int
    busbw: float  # out of place
    in_place: float  # a table with only one of the two gives it for both


@dataclass
class Run:
    """One program's output, or that of several programs that ran at the same time."""

    ranks: list[Rank] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    validated: bool = False
    has_wrong_values: bool = False
    below_minimum: bool = False  # NCCL_TESTS_MIN_BW
    tables: int = 0
    footers: int = 0
    last_row_is_whole: bool = False

    @property
    def hosts(self) -> dict[int, str]:
        return {rank.number: rank.host for rank in self.ranks}

    @property
    def is_complete(self) -> bool:
        return self.last_row_is_whole and self.footers >= max(self.tables, 1)


def runs_in(text: str) -> list[Run]:
    if "busbw" not in text and '"bus_bw"' in text:
        return [_json_run(document) for document in json_documents(text)]
    reader = _TableReader(hosts={host for _, _, host in _RANK.findall(text)})
    for line in text.splitlines():
        reader.read(line)
    return reader.runs


def _json_run(document: dict[str, Any]) -> Run:
    run = Run(tables=1, footers=1, last_row_is_whole=True)
    if "out_of_bounds" not in document:
        raise Unreadable("its JSON has no verdict: the run did not end")
    for device in document.get("config", {}).get("devices", []):
        run.ranks.append(Rank(device["rank"], device["hostname"], str(device.get("pid"))))
    for result in document["results"]:
        halves = [result[name] for name in ("out_of_place", "in_place") if result.get(name)]
        run.rows.append(Row(result["size"], float(halves[0]["bus_bw"]), float(halves[-1]["bus_bw"])))
        _note_counts(run, [half["nwrong"] for half in halves if half.get("nwrong") is not None])
    if document["out_of_bounds"]["count"]:
        run.has_wrong_values = True
    run.below_minimum = document.get("average_bus_bandwidth", {}).get("okay") in (False, "false")
    return run


def _note_counts(run: Run, counts_of_wrong_values: list[float]) -> None:
    if counts_of_wrong_values:
        run.validated = True
    if any(counts_of_wrong_values):
        run.has_wrong_values = True


class _TableReader:
    """A row is printed in three pieces, and NCCL's log lines may follow any piece with no newline."""

    def __init__(self, hosts: set[str]) -> None:
        self.runs = [Run()]
        self._hosts = hosts
        self._columns: list[str] = []  # from `root` or `time` to the last column of errors
        self._size: int | None = None  # of the row that is being read
        self._cells: list[str] = []

    def read(self, line: str) -> None:
        line = self._without_log(line)
        if not line:
            return
        if rank := _RANK.search(line):
            self._current_run().ranks.append(Rank(int(rank[1]), rank[3], rank[2] or ""))
        elif "Using devices" in line or "nThread " in line:
            self._current_run()
        elif "algbw" in line and "busbw" in line:
            self._start_table(line.split())
        elif "Out of bounds values" in line and "FAILED" in line:
            self.runs[-1].has_wrong_values = True
        elif re.search(r"Avg bus bandwidth\s*:\s*\S", line):
            self.runs[-1].footers += 1
            self.runs[-1].below_minimum = self.runs[-1].below_minimum or "FAILED" in line
        elif self._columns and (start := _ROW_START.match(line)):
            self._size, self._cells = int(start[1]), []
            self.runs[-1].last_row_is_whole = False
            self._add_cells(line[start.end() :])
        elif _CELL.fullmatch(line.split()[0]):
            self._add_cells(line)

    def _current_run(self) -> Run:
        """Starts another run if the last one has ended."""
        last = self.runs[-1]
        if last.footers >= max(last.tables, 1):
            self.runs.append(Run())
        return self.runs[-1]

    def _start_table(self, heading: list[str]) -> None:
        first = heading.index("root") if "root" in heading else heading.index("algbw") - 1
        last = max(at for at, name in enumerate(heading) if name == "busbw" or name in _ERROR_COLUMNS)
        self._columns = heading[first : last + 1]
        self._current_run().tables += 1

    def _without_log(self, line: str) -> str:
        """A host's name may start with a digit, so where the cell before it ends is found by that name."""
        log = _LOG_AFTER_HOST.search(line)
        if log is None:
            return line.strip()
        before, _, last_word = line[: log.start()].rpartition(" ")
        if not before.strip() and not line.startswith(" "):
            return ""
        for start in range(min(len(last_word), 16)):
            if last_word[start:] in self._hosts:
                return f"{before} {last_word[:start]}".strip()
        return f"{before} {last_word}".strip()

    def _add_cells(self, piece: str) -> None:
        """Takes cells up to the first word that is not one: another program's line starts there."""
        if self._size is None:
            return
        for word in piece.split():
            cell = _CELL.match(word)
            if cell:
                self._cells.append(cell[0])
            if not cell or cell[0] != word:
                break
        run = self.runs[-1]
        named = list(zip(self._columns, self._cells, strict=False))
        _note_counts(run, [float(cell) for name, cell in named if name == "#wrong" and cell.isdigit()])
        if len(named) == len(self._columns):
            errors = [(name, cell) for name, cell in named if name in _ERROR_COLUMNS and cell != "N/A"]
            _note_counts(run, [float(cell) if name == "#wrong" else 0 for name, cell in errors])
            speeds = [cell for name, cell in named if name == "busbw" and cell != "N/A"]
            run.rows.append(Row(self._size, float(speeds[0]), float(speeds[-1])))
            run.last_row_is_whole = True
            self._size = None
