"""The binary file `gpu_metrics`. Source: kgd_pp_interface.h in the amdgpu driver.

Its fields move between revisions, so a revision that is not known here gives nothing.
"""

import struct
from typing import NamedTuple

Values = tuple[int | None, ...]
LINK_DOWN, LINK_UP = 0, 1
POWER_CAP, PROCHOT = "the power cap", "PROCHOT"
# In the order of their counters. PROCHOT is a signal from the board, for its own heat or power.
THROTTLE_CAUSES = (PROCHOT, POWER_CAP, "its own heat", "the heat of its regulators", "the heat of its memory")


class Metrics(NamedTuple):
    """Each field is empty if the file lacks it. A value that the firmware does not give is None."""

    temperatures: Values = ()  # of the hot spot and of the memory
    ticks: Values = ()  # all since the driver loaded, then those spent under each of THROTTLE_CAUSES
    pcie_link: Values = ()  # lanes, and speed in 0.1 GT/s
    xgmi_link: Values = ()  # lanes, and Gb/s
    pcie_errors: Values = ()  # recoveries, replays, and rollovers of the replay count
    xgmi_kib: Values = ()  # read over each link, then written
    xgmi_states: Values = ()


class _Field(NamedTuple):
    code: str  # of one value, for `struct`
    length: int
    tags: tuple[int, ...]  # of its parts, in a tagged file


_FIELDS = {
    "temperatures": _Field("H", 2, (0, 1)),
    "ticks": _Field("I", 6, (9, 10, 11, 12, 13, 14)),
    "pcie_link": _Field("H", 2, (16, 17)),
    "xgmi_link": _Field("H", 2, (18, 19)),
    "pcie_errors": _Field("Q", 3, (24, 25, 26)),
    "xgmi_kib": _Field("Q", 16, (29, 30)),
    "xgmi_states": _Field("H", 8, (31,)),
}
# By revision: the offset of each field, in the order above.
_OFFSETS = {
    3: (6, None, 74, None, None, None, None),
    4: (4, None, 48, 52, 80, 104, None),
    5: (4, None, 112, 116, 144, 176, None),
    6: (4, 32, 60, 64, 96, 128, None),
    7: (4, 40, 68, 72, 104, 136, 264),
    8: (4, 40, 68, 72, 104, 136, 264),
}
_FORMAT, _TAGGED_REVISION = 1, 9
_TAGGED_CODES = "BbHhIiQq"  # by a tag's type


def parse(data: bytes) -> Metrics:
    try:
        size, file_format, revision = struct.unpack_from("<HBB", data)
        if file_format == _FORMAT and revision in _OFFSETS:
            return _at_offsets(data[:size], _OFFSETS[revision])
        if file_format == _FORMAT and revision == _TAGGED_REVISION:
            return _from_tags(data[:size])
    except (struct.error, IndexError):  # cut short, or not what its header says
        pass
    return Metrics()


def throttled_shares(before: Values, now: Values) -> dict[str, float]:
    """For each cause, the share of the time between two readings of `Metrics.ticks`."""
    if not before or not now or before[0] is None or now[0] is None or now[0] < before[0]:
        return {}
    shares = {}
    for cause, earlier, later in zip(THROTTLE_CAUSES, before[1:], now[1:], strict=True):
        if earlier is not None and later is not None and later > earlier:
            shares[cause] = min(1.0, (later - earlier) / max(now[0] - before[0], 1))
    return shares


def _at_offsets(data: bytes, offsets: tuple[int | None, ...]) -> Metrics:
    places = zip(_FIELDS.values(), offsets, strict=True)
    return Metrics(
        *(() if at is None else _values(data, at, field.code, field.length) for field, at in places)
    )


def _from_tags(data: bytes) -> Metrics:
    """After a count, each entry is 64 bits that give its tag, type and length, and then its values."""
    (count,), offset, by_tag = struct.unpack_from("<I", data, 4), 8, {}
    for _ in range(count):
        (header,) = struct.unpack_from("<Q", data, offset)
        code, tag, length = _TAGGED_CODES[header >> 20 & 0xF], header >> 10 & 0x3FF, header & 0x3FF
        by_tag[tag] = _values(data, offset + 8, code, length)
        offset += 8 + length * struct.calcsize(code)
    fields = []
    for field in _FIELDS.values():
        values = tuple(value for tag in field.tags for value in by_tag.get(tag, (None,)))
        fields.append(values if len(values) == field.length else ())
    return Metrics(*fields)


def _values(data: bytes, offset: int, code: str, length: int) -> Values:
    not_given = 256 ** struct.calcsize(code) - 1
    values = struct.unpack_from(f"<{length}{code}", data, offset)
    return tuple(None if value == not_given else value for value in values)
