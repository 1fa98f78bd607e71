"""Laying out a table, one row at a time, so that a long one needs no more memory than a short one."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

_GAP = "  "
_ROOM_TO_WRAP = 44  # a narrower column of prose is hard to read, and splits GPU UUIDs
_BELOW = "    "


class Cell(NamedTuple):
    text: str
    styled: str  # the same, with a terminal's codes for its colour


class Layout(NamedTuple):
    headings: Sequence[str]
    widths: dict[int, int]  # by column; one that is missing is not shown
    below: Sequence[int]  # the columns that go under each row, for lack of room
    screen_width: int

    @classmethod
    def fitting(cls, headings: Sequence[str], rows: Sequence[Sequence[Cell]], screen_width: int) -> "Layout":
        widths = dict(enumerate(map(cell_len, headings)))
        for row in rows:
            for column, cell in enumerate(row):
                widths[column] = max(widths[column], cell_len(cell.text))
        return cls(headings, widths, _columns_that_do_not_fit(widths, screen_width), screen_width)

    def without_empty_columns(self, rows: Sequence[Sequence[Cell]]) -> "Layout":
        filled = {column for row in rows for column, cell in enumerate(row) if cell.text}
        widths = {column: width for column, width in self.widths.items() if column in filled}
        return self._replace(widths=widths, below=_columns_that_do_not_fit(widths, self.screen_width))

    def main_lines(self, row: Sequence[Cell]) -> list[str]:
        """The last column wraps in place."""
        shown = [column for column in self.widths if column < len(row) and column not in self.below]
        *firsts, last = shown or [0]
        start, indent = "", 0
        for column in firsts:
            width = cell_len(row[column].text)
            padding = " " * (self.widths[column] - width) + _GAP
            start += row[column].styled + padding
            indent += width + len(padding)
        if indent + cell_len(row[last].text) <= self.screen_width:
            return [(start + row[last].styled).rstrip()]
        first, *rest = wrapped(row[last].text, max(self.screen_width - indent, 1)) or [""]
        return [start + first, *(" " * indent + line for line in rest)]

    def lines(self, row: Sequence[Cell]) -> Iterator[str]:
        yield from self.main_lines(row)
        for column in self.below:
            if column < len(row):
                label = f"{self.headings[column].capitalize()}: " if len(self.below) > 1 else ""
                yield from wrapped(row[column].text, self.screen_width, _BELOW + label)


def wrapped(text: str, width: int, label: str = "") -> list[str]:
    """Wraps between words only, so that a PCI address or a path stays whole. Lines hang under the label."""
    return textwrap.wrap(
        text,
        width,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _columns_that_do_not_fit(widths: dict[int, int], screen_width: int) -> list[int]:
    """The widest ones. None, if the last column has room to wrap in place."""
    *firsts, last = widths.values() or [0]
    if sum(firsts) + len(_GAP) * len(firsts) + min(last, _ROOM_TO_WRAP) <= screen_width:
        return []
    kept = dict(widths)
    while len(kept) > 1 and sum(kept.values()) + len(_GAP) * (len(kept) - 1) > screen_width:
        del kept[max(kept, key=kept.__getitem__)]
    return [column for column in widths if column not in kept]
