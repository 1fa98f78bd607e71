"""Reading the table that `dcgmi diag` prints without `-j`."""

import re

from slurm_gpucheck.tools.common import Unreadable, last_line
from slurm_gpucheck.tools.dcgm.results import Diagnostic, Error, Result, Test, error_lines

_HEADING = re.compile(r"\| *Diagnostic *\| *Result *\|")
_BOTTOM = re.compile(r"^ *\+-+\+-+\+$", re.MULTILINE)
_ROW = re.compile(r"^ *\|(?!-)([^|\n]*)\| ?(.*)\|$", re.MULTILINE)
_RULE = re.compile(r" *(?:[+|][-=].*)?")
_METADATA = re.compile(r"Version|Detected|Serial")
_NO_RESULT = re.compile(r" *(?:Code: \(\d+\) *)?")
_WORD = r"(?P<status>Pass|Fail|Warn|Skip|Not Run)"
_STATUS = re.compile(rf"{_WORD}(?: - (?:All|(?P<kind>[GC]PU)s?: (?P<numbers>[\d, ]+)))?(?: *Code: .*)?")
_STATUS_OF_DEVICE = re.compile(rf"(?P<kind>[A-Za-z_]+) ?(?P<numbers>\d+): {_WORD}")  # DCGM 4
_NOTE = re.compile(r"(Warning|Error|Info)(?:: (\w+))?")
_WRAPPED_AT = 45


def from_table(text: str) -> Diagnostic:
    problems = error_lines(text)
    _, *tables = _HEADING.split(text)
    if not tables and any(_results(cell) for _, cell in _ROW.findall(text)):
        raise Unreadable("its table is cut off, and has no heading")
    if not tables and not problems:
        raise Unreadable(f"it is neither the JSON nor the table of `dcgmi diag`, and ends: {last_line(text)}")
    if text.count("Running iteration") > len(tables) and not problems:
        problems.append("its last iteration printed no table")
    return Diagnostic([test for table in tables for test in _tests(table)], problems)


def _tests(table: str) -> list[Test]:
    bottom = _BOTTOM.search(table)
    if bottom is None:
        raise Unreadable("its table is cut off")
    tests: list[Test] = []
    for name, cell in _unwrapped_rows(table[: bottom.start()]):
        if note := _NOTE.fullmatch(name):
            if tests and note[1] != "Info":
                _attach(Error(cell), note[2], tests[-1].results)
        elif not _METADATA.search(name) and not _NO_RESULT.fullmatch(cell):
            if name:
                tests.append(Test(name, []))
            tests[-1].results.extend(_results(cell) or [_unfamiliar_result(cell)])
    return tests


def _unwrapped_rows(table: str) -> list[tuple[str, str]]:
    """A long message goes on in rows with no name, and is broken in the middle of words."""
    rows: list[tuple[str, list[str]]] = []
    is_in_message = False
    for line in table.splitlines():
        row = _ROW.fullmatch(line)
        if row is None:
            if not _RULE.fullmatch(line):
                raise Unreadable(f"its table has a damaged line: {line.strip()[:100]}")
            continue
        name, cell = row[1].strip(), row[2]
        piece = cell if cell[_WRAPPED_AT:].strip() else cell[:_WRAPPED_AT]
        if is_in_message and not name and not _results(cell):
            rows[-1][1].append(piece)
        else:
            rows.append((name, [piece]))
            is_in_message = bool(_NOTE.fullmatch(name) or _METADATA.search(name))
    return [(name, "".join(pieces)) for name, pieces in rows]


def _unfamiliar_result(cell: str) -> Result:
    """A cell that cannot be read must not be dropped, since it may be the one failure."""
    return Result("fail" if re.search(r"\bFail\b", cell) else cell.strip().lower())


def _results(cell: str) -> list[Result]:
    match = _STATUS.fullmatch(cell.strip()) or _STATUS_OF_DEVICE.fullmatch(cell.strip())
    if match is None:
        return []
    status = match["status"].lower()
    if match["numbers"] is None:
        return [Result(status)]
    return [Result(status, f"{match['kind']}{number}") for number in re.findall(r"\d+", match["numbers"])]


def _attach(error: Error, device: str | None, results: list[Result]) -> None:
    """DCGM 4 names the device beside the message. Before that, the message starts with it."""
    named = re.match(r"GPU (\d+)\b", error.text)
    if device is None and named:
        device = f"GPU{named[1]}"
    for result in results:
        if result.device == device:
            result.errors.append(error)
            return
    statuses = [result.status for result in results]
    status = next((word for word in ("fail", "warn") if word in statuses), statuses[0])
    results.append(Result(status, device, [error]))
