"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

from slurm_gpucheck.model.text import one_line

_LONGEST_CELL = 32_000  # a spreadsheet takes little more


def csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(_harmless, cells))
    return line.getvalue()


def _harmless(cell: object) -> object:
    """A spreadsheet would run a text that begins like a formula."""
    if not isinstance(cell, str):
        return cell
    text = one_line(cell, _LONGEST_CELL)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
