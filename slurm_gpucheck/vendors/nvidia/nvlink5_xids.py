"""Xids 144 to 150, the errors of NVLink 5, by unit, severity and cause. Source: NVIDIA's Xid catalog.

    149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 14 (0x0215c5c6 0x00000000 ...)

Each error gets a variant, and data/xid.toml has the verdict of each variant.
"""

import re
from typing import NamedTuple

FAR_END = "far-end"
# A process's name comes earlier in the line, so this is tied to the line's end.
_ERROR = re.compile(
    r"\b(?P<unit>[A-Z][A-Z0-9_]*)\s+(?P<severity>Fatal|Non-?fatal)\s+XC\s*\d\s+i\s*(?P<injected>\d)"
    r"\s+Link\s+(?P<link>-?\d{1,3})\s*\(\s*(?P<info>0x[0-9a-fA-F]+)[\s,]+(?P<status>0x[0-9a-fA-F]+)[^()]*\)\W*$"
)
_LINK_DOWN_UNITS = ("NETIR_LINK_EVT", "NETIR_LINK_DOWN")
_CAUSE_SHIFT, _CAUSE_MASK = 20, 0x3F  # in both of the catalog's layouts
_FAR_END_CAUSES = (21, 32, 33, 34, 35, 36, 37)
_HARMLESS_CAUSES = (38, 40)
_CAUSES = {
    (0,): "an echo of another fault",
    (1,): "worth reporting if it comes twice in a day",
    (2, 4, 10): "signal integrity",
    (42, 43): "signal integrity or a cable",
    (15, 17, 22, 38): "software or an operator",
    (16, 18): "software, an operator or signal integrity",
    _FAR_END_CAUSES: "the switch at the far end",
    (40,): "the host",
}
_HARMLESS_MFDE_STATUS = 3
# By unit, the bits of a nonfatal error's status that leave the verdict to the Xid 154 that comes with it.
_LEFT_TO_XID_154 = {"RLW_REMAP": 0x3F, "RLW_SRC_TRACK": 0xC}


class LinkError(NamedTuple):
    unit: str
    is_fatal: bool
    is_injected: bool
    link: int  # -1 if it is no one link's
    cause: int | None  # why the link went down
    status: int

    @property
    def variant(self) -> str:
        """A far end's has its link after a colon, so that each link is an event of its own."""
        if self.unit == "NETIR_BER_EVENT":
            return "bit-errors"
        if self.unit == "NETIR_MFDE_EVENT":
            return "harmless" if self.status == _HARMLESS_MFDE_STATUS else "fatal"
        if self.cause in _HARMLESS_CAUSES:
            return "harmless"
        if self.is_fatal:
            return f"{FAR_END}:{self.link}" if self.cause in _FAR_END_CAUSES else "fatal"
        if self.status & _LEFT_TO_XID_154.get(self.unit, 0):
            return "see-154"
        return "nonfatal"

    def __str__(self) -> str:
        text = f"{self.unit} {'fatal' if self.is_fatal else 'nonfatal'}"
        if self.link >= 0:
            text += f" on link {self.link}"
        if self.cause is not None:
            text += f", cause {self.cause}"
            text += "".join(f": {words}" for causes, words in _CAUSES.items() if self.cause in causes)
        if self.variant == "bit-errors":
            text += ": look at the cables"
        if self.variant == "see-154":
            text += ": most likely an echo of a fault elsewhere"
        return f"{text}, injected" if self.is_injected else text


def decode(message: str) -> LinkError | None:
    """None for a line of another form."""
    found = _ERROR.search(message)
    if not found:
        return None
    cause = int(found["info"], 16) >> _CAUSE_SHIFT & _CAUSE_MASK
    return LinkError(
        found["unit"],
        is_fatal=found["severity"] == "Fatal",
        is_injected=found["injected"] != "0",
        link=int(found["link"]),
        cause=cause if found["unit"] in _LINK_DOWN_UNITS else None,
        status=int(found["status"], 16),
    )


def variant_of(message: str) -> str:
    """A line of a form that we do not know is judged by its severity alone."""
    if error := decode(message):
        return error.variant
    severities = re.findall(r"\b(Fatal|Non-?fatal)\b", message)
    return "fatal" if severities[-1:] == ["Fatal"] else ""
