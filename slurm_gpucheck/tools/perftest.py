"""The tables and `--out_json` files of perftest's programs, such as ib_write_bw and ib_send_lat."""

import re
from typing import NamedTuple

from slurm_gpucheck.model.results import Measurement
from slurm_gpucheck.tools.common import (
    Judged,
    Unreadable,
    failed,
    first_line_with,
    last_line,
    passed,
    passed_if_above_zero,
)
from slurm_gpucheck.tools.registry import adapter

_GBITS_PER_MIB = 2**20 * 8 / 1e9
_GBITS_BY_COLUMN = {
    "BW average[Gb/sec]": 1.0,
    "BW average[MiB/sec]": _GBITS_PER_MIB,
    "BW average[MB/sec]": _GBITS_PER_MIB,  # a MiB under its older name
}
_LATENCY_COLUMNS = ("t_avg[usec]", "t_typical[usec]")
_COLUMN = re.compile(r"#\w+|tps average|[^\s\[][^\[]{0,40}\[[^\]]{0,20}\]")
_NUMBER = re.compile(r"-?(?:\d+(?:\.\d*)?|inf|nan)")
_FAILURE = re.compile(
    r"Completion with (?:error|wc_flags mismatch)|Failed status[ -]|Failed to complete run_iter"
    r"|Did not get Message for|is below (?:bw|msg_rate) limit",
    re.IGNORECASE,
)
# Early releases write these without quotes, so the file is not always JSON.
_JSON_RESULTS = re.compile(r'\bresults"? ?: ?\{([^{}]*)\}')
_JSON_FIELD = re.compile(r'\b(\w+)"? ?: ?(-?[\d.]+)')


class Row(NamedTuple):
    size: int
    gbits: float | None = None
    microseconds: float | None = None


@adapter("perftest", check="rdma")
def judge(text: str) -> Judged:
    """The largest message counts for bandwidth, and the smallest for latency. Of repeats, the slowest."""
    if failure := first_line_with(_FAILURE, text):
        return failed(f"RDMA transfers failed: {failure}")
    _, *tables = text.split("#bytes")
    if tables:
        rows = [row for table in tables for row in _table_rows("#bytes" + table)]
    else:
        rows = [_json_row(results) for results in _JSON_RESULTS.findall(text)]
    if bandwidths := [(row.size, row.gbits) for row in rows if row.gbits is not None]:
        largest = max(size for size, _ in bandwidths)
        rate = min(gbits for size, gbits in bandwidths if size == largest)
        ways = ", both ways together" if "Bidirectional" in text else ""
        message = f"{rate:.4g} Gb/s at {largest:,} bytes{ways}"
        return passed_if_above_zero(message, Measurement("throughput", rate, "Gb/s"))
    if latencies := [(row.size, row.microseconds) for row in rows if row.microseconds]:
        smallest = min(size for size, _ in latencies)
        latency = max(microseconds for size, microseconds in latencies if size == smallest)
        return passed(f"{latency:.4g} us at {smallest:,} bytes", [Measurement("latency", latency, "us")])
    raise Unreadable(f"it has no table of results, and ends: {last_line(text)}")


def _table_rows(table: str) -> list[Row]:
    """Options add columns, so cells are found by the heading. Warnings may stand between rows."""
    heading, *lines = table.splitlines()
    columns = _COLUMN.findall(" ".join(heading.split()))
    rows = []
    is_closed = False
    for line in lines:
        cells = line.split()[: len(columns)]
        if len(cells) == len(columns) and all(_NUMBER.fullmatch(cell) for cell in cells):
            rows.append(_row(dict(zip(columns, map(float, cells), strict=True))))
        elif "-----" in line and rows:
            is_closed = True
            break
    if not rows:
        raise Unreadable(f"its table has no row, and it ends: {last_line(table)}")
    runs_until_stopped = len(rows) > 1 and rows[0].size == rows[-1].size  # --run_infinitely
    if not (is_closed or runs_until_stopped):
        raise Unreadable("it is cut off before the end of its table")
    return rows


def _row(cells: dict[str, float]) -> Row:
    size = int(cells["#bytes"])
    for column, gbits in _GBITS_BY_COLUMN.items():
        if column in cells:
            return Row(size, gbits=cells[column] * gbits)
    for column in _LATENCY_COLUMNS:
        if column in cells:
            return Row(size, microseconds=cells[column])
    raise Unreadable("its table has neither a bandwidth nor a latency")


def _json_row(results: str) -> Row:
    fields = {name: float(value) for name, value in _JSON_FIELD.findall(results)}
    size = int(fields["MsgSize"])
    if "BW_average" not in fields:
        return Row(size, microseconds=fields["t_avg"])
    # The file does not name its unit, which is the one that agrees with the rate of messages.
    expected_gbits = fields["MsgRate"] * 1e6 * size * 8 / 1e9
    candidates = (fields["BW_average"], fields["BW_average"] * _GBITS_PER_MIB)
    return Row(size, gbits=min(candidates, key=lambda gbits: abs(gbits - expected_gbits)))
