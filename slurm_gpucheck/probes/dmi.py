"""The firmware's description of the machine, as dmidecode prints it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slurm_gpucheck.config.host import DmiRule
from slurm_gpucheck.model.patterns import matches
from slurm_gpucheck.probes import programs
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import find_program, rooted

_SECONDS = 4.0
# The fields that the kernel shows too: a record's type and title, then each label with its file.
_IN_SYSFS = {
    (0, "BIOS Information"): {
        "Vendor": "bios_vendor",
        "Version": "bios_version",
        "Release Date": "bios_date",
    },
    (1, "System Information"): {"Manufacturer": "sys_vendor", "Product Name": "product_name"},
    (2, "Base Board Information"): {"Manufacturer": "board_vendor", "Product Name": "board_name"},
}
# dmidecode 3.7 renamed this title, and rules are written with either.
_OTHER_TITLES = {"Platform Firmware Information": "BIOS Information"}


class _Record(NamedTuple):
    handle: int
    type: str
    title: str
    lines: list[str]  # each with the title and its headings in front


def complaints(rules: Sequence[DmiRule]) -> list[str | None]:
    """Raises OSError if a rule needs dmidecode, and that is missing."""
    if find_program("dmidecode"):
        done = programs.run(["dmidecode"], _SECONDS)
        if "Handle" not in done.output:
            raise OSError(f"dmidecode said: {done.errors.strip() or done.output.strip()}")
        text, records = done.output, list(_records(done.output))
    else:
        text, records = "", list(_records_in_sysfs())
        labels = tuple(line.rpartition(": ")[0] for record in records for line in record.lines)
        if not all(rule.line.startswith(labels) and not rule.raw and not rule.handles for rule in rules):
            raise OSError("dmidecode is not installed")
    return [_complaint(rule, text.splitlines() if rule.raw else _lines_for(rule, records)) for rule in rules]


def _complaint(rule: DmiRule, lines: list[str]) -> str | None:
    found = next((line for line in lines if matches(rule.line, line)), None)
    if not rule.present:
        return None if found is None else f"DMI has a line like {rule.line}"
    if found is not None:
        return None
    label = rule.line.rpartition(": ")[0]
    actual = next((line for line in lines if label and line.startswith(f"{label}: ")), None)
    if actual and "Serial" not in label:
        return f"DMI has {actual}, expected {rule.line.rpartition(': ')[2]}"
    return f"DMI has no line like {rule.line}"


def _lines_for(rule: DmiRule, records: list[_Record]) -> list[str]:
    wanted = (record for record in records if rule.type in ("", record.type, record.title))
    return [
        line
        for record in wanted
        if record.handle in rule.handles or not rule.handles
        for line in record.lines
    ]


def _records(text: str) -> Iterator[_Record]:
    for handle, kind, title, body in re.findall(
        r"(?m)^Handle (\w+), DMI type (\d+).*\n(.*)\n((?:\t.*\n?)*)", text
    ):
        for each_title in filter(None, (title, _OTHER_TITLES.get(title))):
            yield _Record(int(handle, 16), kind, each_title, list(_with_headings(each_title, body)))


def _with_headings(title: str, body: str) -> Iterator[str]:
    headings = [title]
    for line in body.splitlines():
        depth = len(line) - len(line.lstrip("\t"))
        headings[depth:] = [line.strip()]
        yield " ".join([*(f"{heading.removesuffix(':')}:" for heading in headings[:-1]), headings[-1]])


def _records_in_sysfs() -> Iterator[_Record]:
    for (kind, title), fields in _IN_SYSFS.items():
        values = {label: sysfs.text(rooted(f"/sys/class/dmi/id/{file}")) for label, file in fields.items()}
        lines = [f"{title}: {label}: {value}" for label, value in values.items() if value]
        yield _Record(-1, str(kind), title, lines)
