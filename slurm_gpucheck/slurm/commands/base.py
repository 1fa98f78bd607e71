"""What the groups of commands share: reading Slurm's tables, times and host lists."""

import os
import re
from collections.abc import Sequence

from slurm_gpucheck.slurm.runner import Runner

Row = dict[str, str]

_NO_VALUE = ("(null)", "none", "None", "Unknown", "N/A", "n/a", "None assigned")
_LONG_HOST_LIST = 100


class Commands:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def _table(self, program: str, fields: Sequence[str], *options: str) -> list[Row]:
        """The rows of sinfo or squeue."""
        mark = field_mark()
        layout = ",".join(f"{field}:{mark}" for field in fields)
        output = self.runner.run(program, "--noheader", "--all", *options, f"--Format={layout}")
        return split_rows(output, fields, mark)

    def _show(self, *what: str) -> list[Row]:
        """The records of `scontrol show`. A value ends at its first space."""
        records = []
        for line in self.runner.run("scontrol", "--oneliner", "--all", "show", *what).splitlines():
            record: Row = {}
            for key, value in re.findall(r"(?:^| )(\w+)=(\S*)", line):
                # The first of a key wins, since a comment later in the line can imitate it.
                record.setdefault(key, "" if value in _NO_VALUE else value)
            records.append(record)
        return records


def field_mark() -> str:
    """Ends each field. Users' text can hold any fixed separator and line breaks, but cannot guess this."""
    return f"|{os.urandom(6).hex()}|"


def split_rows(output: str, fields: Sequence[str], mark: str) -> list[Row]:
    cells = ["" if cell in _NO_VALUE else cell for cell in output.split(mark)]
    rows = []
    for start in range(0, len(cells) - len(fields), len(fields)):
        row = dict(zip(fields, cells[start : start + len(fields)], strict=True))
        row[fields[0]] = row[fields[0]].strip()  # it follows the line break of the row before
        rows.append(row)
    return rows


def unix_time(text: str) -> float | None:
    return float(text) if text.isdigit() else None


def host_list(names: Sequence[str]) -> str:
    """Folds only a long list, which could pass the limit of an argument. That spares hooks a slow import."""
    if len(names) < _LONG_HOST_LIST:
        return ",".join(names)
    from slurm_gpucheck.system.hostlist import fold

    return fold(names)


def host_names(hosts: str) -> list[str]:
    """Expands only a list with ranges. That spares hooks a slow import."""
    if "[" not in hosts:
        return [name for name in hosts.split(",") if name]
    from slurm_gpucheck.system.hostlist import expand

    return expand(hosts)
