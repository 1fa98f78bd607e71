"""The grammar of our drain reasons, and of the comment that shows a drain that was held back.

    gpucheck: WORD TEXT[; far end[ LINK,LINK]][; owes CHECK,CHECK][; out since DATE][ [CHECK]]

TEXT may quote users. It is written with no `;`, and with no ` [` unless a real check follows, so it can
never be read as one of the fields after it.
"""

import re
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from slurm_gpucheck.model.results import Action, Finding, Report
from slurm_gpucheck.model.text import one_line

PREFIX = "gpucheck: "
MAX_TEXT = 220

# The words that are no action.
TESTING = "testing"
HELD = "held"
RELEASED = "released"
BURN_IN = "burn-in"
MAINTENANCE = "maintenance"  # a rolling reboot
PLANNED = (BURN_IN, MAINTENANCE)  # work that is no fault; each word also stands for its reason's check

STILL_LATCHED = "(faults still latched)"  # opens the text of a release that could not reach its node
_ACTIONS = {action.value: action for action in Action}
_ADDED_BY_SLURM = " : "  # as in " : reboot issued"
_CHECK_AT_END = re.compile(r"(.*) \[([^\s\[\]]+)\](?: : [^\[\]]*)?", re.DOTALL)
_OUT_SINCE_AT_END = re.compile(r"; out since (\d{4}-\d\d-\d\d \d\d:\d\d)\Z")
_FAR_END_AT_END = re.compile(r"; (far end(?: \d{1,3}(?:,\d{1,3})*)?)\Z")
_OWES_AT_END = re.compile(r"; owes ([^\s;]+)\Z")


class BurnIn(NamedTuple):
    """A burn-in's progress. It is the whole text of the reason, so it outlives any restart."""

    passed: int
    wanted: int
    seconds: int  # of load in each pass
    needs_sign_off: bool = False

    @property
    def is_done(self) -> bool:
        return self.passed >= self.wanted

    @property
    def reason(self) -> "Reason":
        text = f"{self.passed} of {self.wanted} passes of {self.seconds} s"
        if self.needs_sign_off:
            text += ", waits for sign-off" if self.is_done else ", then sign-off"
        return Reason(BURN_IN, text, BURN_IN)


class Reason(NamedTuple):
    word: str  # an action, or one of the words above
    text: str = ""
    check: str | None = None  # the one that the text is about
    also_owes: tuple[str, ...] = ()  # the other checks that have failed in this incident
    out_since: str = ""  # set when an old incident's reason is written again, which renews Slurm's time
    far_end: tuple[int, ...] | None = None  # as in a Finding

    def __str__(self) -> str:
        written = f"{PREFIX}{self.word} {self.plain_text}".rstrip()
        if self.far_end is not None:
            written += f"; far end {','.join(map(str, self.far_end))}".rstrip()
        if self.also_owes:
            written += f"; owes {','.join(self.also_owes)}"
        if self.out_since:
            written += f"; out since {self.out_since}"
        if self.check:
            written += f" [{self.check}]"
        return written

    @classmethod
    @lru_cache(maxsize=16_384)  # each pass of the sweeper asks about every drained node, several times
    def parse(cls, written: str) -> "Reason | None":
        """None for anyone else's reason. What Slurm has appended is dropped."""
        if not written.startswith(PREFIX):
            return None
        rest, check = written.removeprefix(PREFIX), None
        if found := _CHECK_AT_END.fullmatch(rest):
            rest, check = found.groups()
        else:
            rest = rest.partition(_ADDED_BY_SLURM)[0]
        rest, out_since = _take_field(_OUT_SINCE_AT_END, rest)
        rest, owes = _take_field(_OWES_AT_END, rest)
        rest, far_end = _take_field(_FAR_END_AT_END, rest)
        links = tuple(map(int, re.findall(r"\d+", far_end))) if far_end else None
        word, _, text = rest.partition(" ")
        return cls(word, text.strip(), check, tuple(filter(None, owes.split(","))), out_since, links)

    @classmethod
    def of(cls, report: Report) -> "Reason":
        """For a report that is no pass. It names the costliest fault, and owes every check that failed."""
        lead = report.lead
        if lead is None:
            return cls(Action.NONE.value, "no check ran")
        text = lead.message
        if len(report.failures) > 1:
            text += f" +{len(report.failures) - 1} more"
        return cls(lead.action.value, text, lead.check, far_end=_far_end_of(report, lead)).owing(report.owed)

    @property
    def plain_text(self) -> str:
        """The text as Slurm gets it. scontrol would strip a double quote at the end."""
        text = one_line(self.text, MAX_TEXT).replace('"', "'").replace(";", ",").strip()
        text = re.sub(r"(^| +):(?= |$)", ":", text).lstrip(": ")
        if not self.check:
            text = re.sub(r"(^| )\[([^\]]*)\]", r"\1(\2)", text).replace(" [", " (")
        return text

    @property
    def action(self) -> Action | None:
        return _ACTIONS.get(self.word)

    @property
    def owed(self) -> frozenset[str]:
        """The checks that must pass before the node returns. A release has paid the one that it names."""
        if self.check is None or self.word == RELEASED or self.word in PLANNED:
            return frozenset(self.also_owes)
        return frozenset((self.check, *self.also_owes))

    @property
    def is_retest(self) -> bool:
        """The fault is old news, so the breaker does not count it as a recent drain."""
        return bool(self.out_since)

    @property
    def needs_a_person(self) -> bool:
        return self.word == HELD or self.action in (Action.INSPECT, Action.RMA) or self.awaits_sign_off

    @property
    def awaits_sign_off(self) -> bool:
        burn_in = self.burn_in if self.word == BURN_IN else None
        return burn_in is not None and burn_in.needs_sign_off and burn_in.is_done

    @property
    def is_a_persons_hold(self) -> bool:
        """`hold` signs its text. The sweeper's own holds open with why it gave up."""
        return self.word == HELD and self.text.startswith("by ")

    @property
    def is_still_latched(self) -> bool:
        return self.word == RELEASED and self.text.startswith(STILL_LATCHED)

    @property
    def burn_in(self) -> BurnIn | None:
        found = re.match(r"(\d{1,9}) of (\d{1,9}) passes of (\d{1,9}) s(, .* sign-off)?", self.text)
        if found and self.word == BURN_IN:
            return BurnIn(int(found[1]), int(found[2]), int(found[3]), needs_sign_off=bool(found[4]))
        return None

    def owing(self, checks: Iterable[str]) -> "Reason":
        """This reason, with those checks added to its debt."""
        more = set(checks) - self.owed
        if not more:
            return self
        return self._replace(also_owes=tuple(sorted({*self.also_owes, *more})))

    def dated(self, since: float) -> "Reason":
        return self._replace(out_since=time.strftime("%Y-%m-%d %H:%M", time.localtime(since)))

    def says_the_same_as(self, other: "Reason") -> bool:
        """Whatever their debts and dates."""
        if (self.word, self.check) != (other.word, other.check):
            return False
        return self.text == other.text or self.plain_text == other.plain_text


def _far_end_of(report: Report, lead: Finding) -> tuple[int, ...] | None:
    """A fault of the node's own that needs a person is not excused by one of its rack."""
    shared = [failure.far_end for failure in report.failures if failure.far_end is not None]
    if not shared or (lead.far_end is None and lead.action in (Action.INSPECT, Action.RMA)):
        return None
    return tuple(sorted({link for links in shared for link in links}))


def _take_field(pattern: "re.Pattern[str]", written: str) -> tuple[str, str]:
    """What stands before the field, and the field's value, which is empty if it is absent."""
    found = pattern.search(written)
    return (written[: found.start()], found[1]) if found else (written, "")


class Withheld(NamedTuple):
    """A drain that was held back, as the node's Comment shows it: `gpucheck: (WHY) WORD TEXT [CHECK]`."""

    why: str  # observe, breaker, paused or silenced
    reason: Reason

    def __str__(self) -> str:
        return f"{PREFIX}({self.why}) {str(self.reason).removeprefix(PREFIX)}"

    @classmethod
    def parse(cls, comment: str) -> "Withheld | None":
        """None for anyone else's comment."""
        found = re.match(rf"{PREFIX}\(([a-z]+)\) ", comment)
        reason = Reason.parse(PREFIX + comment[found.end() :]) if found else None
        return cls(found[1], reason) if found and reason else None
