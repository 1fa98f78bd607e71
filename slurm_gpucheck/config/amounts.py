"""Amounts as a host rule gives them: `1000`, `1.5G` or `5%`."""

_UNITS = "KMGTPE"


def amount(text: str, whole: float = 0) -> float:
    """Units are powers of 1024, and a percentage is of `whole`. Raises ValueError."""
    text = text.strip().upper().removesuffix("B").removesuffix("I")
    scale = 1.0
    if text.endswith("%"):
        text, scale = text[:-1], whole / 100
    elif text.endswith(tuple(_UNITS)):
        text, scale = text[:-1], 1024 ** (_UNITS.index(text[-1]) + 1)
    if not text.strip().replace(".", "", 1).isdecimal():
        raise ValueError(text)
    return float(text) * scale


def is_percentage(text: str) -> bool:
    return text.strip().endswith("%")


def in_bytes(count: float) -> str:
    """For a message."""
    for power in range(len(_UNITS), 0, -1):
        if count >= 1024**power:
            return f"{count / 1024**power:.4g} {_UNITS[power - 1]}iB"
    return f"{count:.0f} B"
