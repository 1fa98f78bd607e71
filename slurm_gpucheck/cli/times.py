"""Times as people type them."""

import re
import time
from datetime import datetime
from typing import Any

import click

_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_CENTURY = 100 * 365 * 86400


class Moment(click.ParamType):  # type: ignore[type-arg,unused-ignore]  # generic only in newer Click
    """An ISO time, local unless it has a zone, or a span from now: ahead, or else back."""

    name = "time"

    def __init__(self, ahead: bool = False) -> None:
        self.ahead = ahead

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text, now = str(value).strip().lower(), time.time()
        if re.fullmatch(r"(\d{1,9}(\.\d+)?[wdhms])+", text):
            seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(r"([\d.]+)(\w)", text))
            moment = now + seconds if self.ahead else now - seconds
        else:
            try:
                moment = datetime.fromisoformat(text.upper().replace("Z", "+00:00")).timestamp()
            except (ValueError, OverflowError):
                examples = "a time such as 2030-01-31T08:00 nor a span such as 90m, 4h or 2d"
                self.fail(f"{value!r:.40} is neither {examples}", param, ctx)
            if self.ahead and moment <= now:
                self.fail(f"{value} is in the past", param, ctx)
        if moment > now + _CENTURY:
            self.fail(f"{value!r:.40} is more than 100 years ahead", param, ctx)
        return max(moment, 0.0)  # nothing is on record before 1970
