"""Text for people: other people's made safe to print, and times."""

import time


def one_line(text: str, limit: int = 1000) -> str:
    """The text with no control character, so it cannot break a line or steer a terminal."""
    if not text.isprintable():
        text = "".join(
            c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[: limit + 1]
        )
    return text if len(text) <= limit else text[: limit - 3] + "..."


def suggestion(word: str, choices: "list[str] | tuple[str, ...]") -> str:
    """A clause that names the valid word nearest to a mistyped one."""
    import difflib  # only errors pay for it

    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.01)
    if nearest:
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(choices)}" if choices else "nothing is valid here"


def clock(moment: float) -> str:
    return (
        "it is lifted"
        if moment == float("inf")
        else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
    )


def span(seconds: float) -> str:
    """In its largest unit that gives at least 2."""
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next(
        (f"{seconds // size:.0f}{unit}" for unit, size in units if seconds >= 2 * size),
        f"{max(0, seconds):.0f}s",
    )


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percent(share: float) -> str:
    """Only the whole shows as 100%."""
    return f"{share if share >= 1 else min(share, 0.9999):.2%}"


def counted(count: int, noun: str) -> str:
    """Such as `1 GPU` or `3 passes`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}es" if noun.endswith("s") else f"{count:,} {noun}s"
