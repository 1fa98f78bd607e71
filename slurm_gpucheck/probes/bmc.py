"""What ipmitool prints about the BMC's sensors and event log."""

import re
import time
from typing import NamedTuple

from slurm_gpucheck.model.host import BmcRecord

SENSORS = ("ipmitool", "sdr", "elist")
EVENT_LOG = ("ipmitool", "sel", "elist", "last", "200")
NO_BMC, EMPTY_LOG = "Could not open device", "has no entries"
_STATE = r"ok|ns|[lu]?(?:nc|cr|nr)"
_DAY_SECONDS = 86_400


class LogEntry(NamedTuple):
    mark: str  # tells it from an entry that took its number after the log was cleared
    time: float | None  # by the BMC's clock, which may be wrong by years
    record: BmcRecord
    is_asserted: bool


def parse_sensors(text: str) -> list[BmcRecord]:
    """Reads `sdr` (name, reading, state) and `sdr elist` (name, number, state, entity, reading)."""
    sensors = []
    for cells in _rows(text):
        if len(cells) in (3, 5) and re.fullmatch(_STATE, cells[2]):
            sensors.append(BmcRecord(cells[0], cells[4] if len(cells) == 5 else cells[1], cells[2]))
    return sensors


def parse_log(text: str) -> list[LogEntry]:
    entries = []
    for cells in _rows(text):
        if len(cells) >= 5 and re.fullmatch(r"[0-9a-fA-F]+", cells[0]):
            number, day, clock, sensor, event = cells[:5]
            seconds = clock.rpartition(":")[2][:2]  # the rest changes with the time zone and the locale
            is_asserted = cells[5:6] != ["Deasserted"]
            mark = f"{number} {seconds} {event}"
            entries.append(LogEntry(mark, _time_of(day, clock), BmcRecord(sensor, event), is_asserted))
    return entries


def is_whole_log(text: str) -> bool:
    """A listing that broke off lacks the cursor, and its old events would pass for new ones."""
    remarks = "\n".join(line for line in text.splitlines() if "|" not in line)
    broke_off = re.search(r"(?i)Get SEL|Unable to|timeout|No data available", remarks)
    return EMPTY_LOG in remarks or bool(parse_log(text) and not broke_off)


def new_events(entries: list[LogEntry], cursor: str | None, uptime: float) -> list[BmcRecord]:
    """Those after the cursor. With none yet, the log is history, but for what is dated in this boot."""
    marks = [entry.mark for entry in entries]
    if cursor is None:
        now = time.time()
        entries = [entry for entry in entries if now - uptime <= (entry.time or 0) <= now + _DAY_SECONDS]
    elif cursor in marks:
        entries = entries[marks.index(cursor) + 1 :]
    return list(dict.fromkeys(entry.record for entry in entries if entry.is_asserted))


def _rows(text: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.split("|")] for line in text.splitlines()]


def _time_of(day: str, clock: str) -> float | None:
    for year in ("%Y", "%y"):
        try:
            return time.mktime(time.strptime(f"{day} {clock[:8]}", f"%m/%d/{year} %H:%M:%S"))
        except (ValueError, OverflowError):
            continue
    return None
