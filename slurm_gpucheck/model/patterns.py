"""The patterns of host rules and site commands: a glob, `/regex/` or `{n[01-10]}`, negated by a `!`.

They mean what they mean in NHC, so globs are bash's and regular expressions are POSIX's.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache

_GLOB_CHARACTERS = frozenset("*?[\\(")
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "word": r"\w",
    "xdigit": "0-9a-fA-F",
}
_BRACKET_BODY = r"\]?(?:\[:\w+:\]|[^\]])*\]"
_GROUP_ENDS = {"?(": ")?", "*(": ")*", "+(": ")+", "@(": ")", "!(": r")\Z).*"}
RANGE_ITEM = r"([^\[\]]*)\[(\d+)-(\d+)\]([^\[\]]*)"


def matches(pattern: str, text: str) -> bool:
    if pattern.startswith("!"):
        return not _fits(pattern[1:], text)
    return _fits(pattern, text)


def matches_one_of(pattern: str, texts: Iterable[str]) -> bool:
    """A negated pattern holds if none of the texts fits it."""
    found = any(_fits(pattern.removeprefix("!"), text) for text in texts)
    return found != pattern.startswith("!")


class LineSearch:
    """Each pattern must fit some line, and a negated one must fit none."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._missing = [pattern for pattern in patterns if not pattern.startswith("!")]
        self._forbidden = [pattern for pattern in patterns if pattern.startswith("!")]
        self._offence: tuple[str, str] | None = None

    def see(self, line: str) -> None:
        forms = {line.rstrip("\r\n"), line.strip()}
        self._missing = [pattern for pattern in self._missing if not matches_one_of(pattern, forms)]
        for pattern in self._forbidden:
            if self._offence is None and not matches_one_of(pattern, forms):
                self._offence = (pattern[1:], line.strip())

    def complaint(self, quote: bool) -> str | None:
        """With `quote`, it shows a forbidden line itself."""
        if self._offence:
            pattern, line = self._offence
            return f"has the line: {line[:160]}" if quote else f"has a line like {pattern}"
        return f"has no line like {self._missing[0]}" if self._missing else None


def problem_with(pattern: str) -> str | None:
    body = pattern.removeprefix("!")
    if is_range(body):
        odd = [item for item in body[1:-1].split(",") if "[" in item and not re.fullmatch(RANGE_ITEM, item)]
        return f"{odd[0]!r:.40} is neither a name nor one range such as n[01-10]" if odd else None
    try:
        if is_regex(body) or "[" in body or "(" in body:
            _compiled(body)
    except (re.error, RecursionError, OverflowError) as error:
        return str(error)
    return None


def literal(text: str) -> str:
    """The pattern that fits just this text."""
    special = r"[*?\[\\(]|^[!{]|^/(?=.*/$|$)"
    return re.sub(special, r"\\\g<0>", text)


def is_regex(pattern: str) -> bool:
    return len(pattern) > 1 and pattern[0] == pattern[-1] == "/"


def is_range(pattern: str) -> bool:
    return pattern.startswith("{") and pattern.endswith("}")


def _fits(pattern: str, text: str) -> bool:
    if is_regex(pattern):
        return _compiled(pattern).search(text) is not None
    if is_range(pattern):
        return any(_is_in_range(item, text) for item in pattern[1:-1].split(","))
    if _GLOB_CHARACTERS.isdisjoint(pattern.removeprefix("*")):  # most patterns: spares a hook the compiler
        return text.endswith(pattern[1:]) if pattern.startswith("*") else text == pattern
    return _compiled(pattern).fullmatch(text) is not None


def _is_in_range(item: str, name: str) -> bool:
    """The number must have as many digits as the longer bound."""
    parts = re.fullmatch(RANGE_ITEM, item)
    if not parts:
        return name == item
    prefix, first, last, suffix = parts.groups()
    number = name.removeprefix(prefix).removesuffix(suffix)
    if name != prefix + number + suffix or not number.isdecimal():
        return False
    low, high = sorted((int(first), int(last)))
    return len(number) == max(len(first), len(last)) and low <= int(number) <= high


@cache
def _compiled(pattern: str) -> "re.Pattern[str]":
    return re.compile(_from_regex(pattern[1:-1]) if is_regex(pattern) else _from_glob(pattern), re.DOTALL)


def _from_regex(regex: str) -> str:
    def translate(token: "re.Match[str]") -> str:
        if token[0].startswith("["):
            return _from_brackets(token[0], negators="^")
        if token[0][1] in "<>":
            return r"\b"
        return token[0] if token[0][1] in "bBsSwW123456789" else re.escape(token[0][1])

    return re.sub(rf"\\.|\[\^?{_BRACKET_BODY}", translate, regex)


def _from_glob(glob: str) -> str:
    parts, open_groups = [], []
    for token in re.findall(rf"\\.|\[[!^]?{_BRACKET_BODY}|[?*+@!]\((?=.*\))|\*+|.", glob, re.DOTALL):
        if token in _GROUP_ENDS:
            open_groups.append(_GROUP_ENDS[token])
            parts.append("(?!(?:" if token == "!(" else "(?:")
        elif open_groups and token == "|":
            parts.append("|")
        elif open_groups and token == ")":
            parts.append(open_groups.pop())
        elif token[0] in "*?":
            parts.append("." if token == "?" else ".*")
        elif token[0] == "[" and len(token) > 1:
            parts.append(_from_brackets(re.sub(r"(\w)-(\w)", _unless_backwards, token), negators="!^"))
        else:
            parts.append(re.escape(token[-1]))
    return "".join(parts)


def _unless_backwards(characters: "re.Match[str]") -> str:
    """In a glob, a range such as the 1-0 of [01-02] is empty. No text that we match has a NUL."""
    return characters[0] if characters[1] <= characters[2] else "\0"


def _from_brackets(brackets: str, negators: str) -> str:
    def translate(token: "re.Match[str]") -> str:
        if token[1] and token[1] not in _CLASSES:
            raise re.error(f"there is no character class {token[0]}")
        return _CLASSES[token[1]] if token[1] else "\\" + token[0]

    is_negated = brackets[1] in negators
    body = brackets[2:-1] if is_negated else brackets[1:-1]
    return ("[^" if is_negated else "[") + re.sub(r"\[:(\w+):\]|[\\\[\]^&~|]", translate, body) + "]"
