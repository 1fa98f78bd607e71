"""A job's diagnosis on one screen, in plain text that can be pasted into a ticket."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

import click

from slurm_gpucheck.jobs.diagnosis import Culprit, Diagnosis, RankGroup
from slurm_gpucheck.jobs.wording import culprits_in_words, headline, nodes_in_words, ranks_in_words
from slurm_gpucheck.model.text import one_line

_WIDTH = 80  # in a pipe too, since the text is meant for pasting
_LABEL_WIDTH = 10
_COLOURS = {"healthy": "green", "slow": "yellow", "hung": "red", "failed": "red", "unknown": "magenta"}


def print_diagnosis(diagnosis: Diagnosis) -> None:
    click.secho(one_line(headline(diagnosis)), fg=_COLOURS[diagnosis.state.value], bold=True)
    click.echo("\n".join(_wrap(diagnosis.summary, _WIDTH, most_lines=4)))
    seen = "Also seen" if diagnosis.culprits else "Seen"
    lines = [
        *_section("Culprit", _culprit_entries(diagnosis.culprits), most_entries=2, most_lines=3),
        *_section("Ranks", [_group_entry(group) for group in _odd_first(diagnosis)], 4, 2),
        *_section(seen, diagnosis.evidence, most_entries=2, most_lines=2),
        *_section("Not read", diagnosis.unread, most_entries=2, most_lines=2),
        *_section("Do", diagnosis.advice, most_entries=2, most_lines=3),
    ]
    if lines:
        click.echo("\n" + "\n".join(lines))


def _section(label: str, entries: Sequence[str], most_entries: int, most_lines: int) -> list[str]:
    if len(entries) > most_entries + 1:
        entries = [*entries[:most_entries], f"and {len(entries) - most_entries:,} more, which --json lists"]
    lines = [line for entry in entries for line in _wrap(entry, _WIDTH - _LABEL_WIDTH, most_lines, "  ")]
    labels = [label, *[""] * len(lines)]
    return [f"{name:{_LABEL_WIDTH}}{line}" for name, line in zip(labels, lines, strict=False)]


def _wrap(text: str, width: int, most_lines: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        one_line(text),
        width,
        subsequent_indent=indent,
        max_lines=most_lines,
        placeholder=" ...",
        break_on_hyphens=False,
    )


def _culprit_entries(culprits: Sequence[Culprit]) -> list[str]:
    """Culprits with the same evidence share an entry."""
    alike = defaultdict(list)
    for culprit in culprits:
        alike[culprit.evidence].append(culprit)
    entries = []
    for evidence, group in alike.items():
        names = [culprits_in_words(group)]
        if len(group) == 1 and group[0].device:
            names.append(group[0].device)
        entries.append(f"{', '.join(filter(None, names)) or 'an unnamed process'}: {evidence}")
    return entries


def _odd_first(diagnosis: Diagnosis) -> list[RankGroup]:
    """The culprits' groups, then the largest."""
    blamed = {culprit.rank for culprit in diagnosis.culprits}
    return sorted(diagnosis.groups, key=lambda group: (blamed.isdisjoint(group.ranks), -len(group.ranks)))


def _group_entry(group: RankGroup) -> str:
    who = ranks_in_words(group.ranks).removeprefix("ranks ").removeprefix("rank ")
    if group.nodes:
        who += f" on {nodes_in_words(group.nodes)}"
    return f"{who}: {group.description}"
