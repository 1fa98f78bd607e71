"""The lines of an nhc.conf, and the nodes that each is for."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from slurm_gpucheck.model import patterns
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.setup.nhc.shell import NotCarriedError
from slurm_gpucheck.system import hostlist

EVERY_NODE = "*"
_NUMBERS = r"\[(\d{2,3})-(\d{2,3})\]"  # such as [01-02], meant as a range of numbers


class Line(NamedTuple):
    number: int  # of its first line in the file
    text: str
    target: str
    check: str


def read_lines(text: str) -> Iterator[Line]:
    """As bash's `read` gives them: a backslash quotes the next character, or joins the next line."""
    number = 1
    for written in re.findall(r"(?:\\.|[^\\\n])*\\?\n?", text, re.DOTALL):
        line = re.sub(r"\\(.)", r"\1", written.replace("\\\n", ""))
        target, _, check = (part.strip() for part in line.partition("||"))
        if line.strip() and not target.startswith("#"):
            yield Line(number, " ".join(written.replace("\\\n", " ").split()), target, check)
        number += written.count("\n")


def opposite(target: str) -> str:
    return target[1:] if target.startswith("!") else f"!{target}"


def scope_of(targets: tuple[str, ...], notes: list[str]) -> dict[str, Any]:
    """The keys that give a rule to the nodes that fit all these targets."""
    scope: dict[str, Any] = {}
    for target in dict.fromkeys(target for target in targets if target != EVERY_NODE):
        body = target.removeprefix("!")
        if patterns.is_range(target) and patterns.problem_with(target) and "hosts" not in scope:
            scope["hosts"] = _as_host_list(target)
            notes.append(f"NHC cannot read the range {target}; we read it as a host list of Slurm's")
            continue
        if patterns.is_range(body):
            if any(len(low) != len(high) for low, high in re.findall(r"\[(\d+)-(\d+)\]", body)):
                notes.append("as in NHC, {n[1-10]} takes n05 and not n5; for a Slurm host list use `hosts`")
        elif not patterns.is_regex(body):
            _verify_glob(body, notes)
        elif patterns.problem_with(body) and re.search(_NUMBERS, body):
            notes.append(f"{body} is no valid regex, so NHC skips the line; we read its brackets as numbers")
            target = re.sub(_NUMBERS, _each_number, target)
        scope.setdefault("hostname", []).append(target)
    return scope


def _each_number(numbers: re.Match[str]) -> str:
    low, high = numbers.groups()
    return f"({'|'.join(str(number).zfill(len(low)) for number in range(int(low), int(high) + 1))})"


def _as_host_list(target: str) -> str:
    try:
        hostlist.expand(target[1:-1])
    except GpucheckError as error:
        raise NotCarriedError(f"{error}; correct the target") from None
    return target[1:-1]


def _verify_glob(glob: str, notes: list[str]) -> None:
    if not re.fullmatch(r"(?:[\w.*?()|-]|[@+!]\(|\[.*?\])+", glob):
        raise NotCarriedError(
            f"no host name can fit the target {glob!r:.40}; write the nodes as a glob or a range"
        )
    if re.search(r"\[\d\d+-\d+[\],]|\[\d+-\d\d+[\],]", glob):
        notes.append(f"as in NHC, the brackets in {glob} stand for one character; for a range use `hosts`")
