"""Writing the imported config, with each of NHC's lines as a comment above what it became."""

import json
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.setup.nhc.call import COMMAND, Table
from slurm_gpucheck.setup.nhc.importer import ImportedLine, Outcome

_ADOPT = '[sweeper]\nadopt = ["NHC:*"]'
_ABOUT_ADOPTING = "The sweeper tests the nodes that NHC has drained, and resumes those that pass"


def config_text(source: str, lines: Sequence[ImportedLine], only_observes: bool, adopt: bool) -> str:
    parts = [
        _comment(f"Imported from {source}. Read it before you use it, above all the lines marked DROPPED.")
    ]
    if only_observes:
        parts.append('mode = "observe"')
    if adopt:
        parts.append(f"{_comment(f'{_ABOUT_ADOPTING}.')}\n{_ADOPT}")
    else:
        parts.append(f"{_comment(f'{_ABOUT_ADOPTING}, if you add:')}\n{textwrap.indent(_ADOPT, '#   ')}")
    names: set[str] = set()
    for line in lines:
        rows = [f"# {line.line}: {one_line(line.text, 300)}"]
        if line.why:
            rows.append(_comment(f"{'DROPPED' if line.outcome is Outcome.DROPPED else 'Note'}: {line.why}."))
        for table in line.tables:
            rows += _rows(table, names)
        parts.append("\n".join(rows))
    return "\n\n".join(parts) + "\n"


def _comment(text: str) -> str:
    return textwrap.fill(one_line(text), 80, initial_indent="# ", subsequent_indent="# ")


def _rows(table: Table, names: set[str]) -> Iterator[str]:
    if table.kind == COMMAND:
        yield f"[commands.{_new_name(table.keys['command'][0], names)}]"
    else:
        yield f"[[host.{table.kind}]]"
    for key, value in table.keys.items():
        yield f"{key} = {value:#o}" if key in ("mode", "mode_includes") else f"{key} = {_value(value)}"


def _new_name(program: str, taken: set[str]) -> str:
    stem = "-".join(["nhc", *re.findall("[a-z0-9]+", os.path.basename(program).lower()[:30])])
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name)
    return name


def _value(value: Any) -> str:
    """On one line, which tomli_w does not offer. TOML reads JSON's texts, lists and numbers."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_value(key)} = {_value(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
