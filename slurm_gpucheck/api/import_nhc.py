"""A config from an nhc.conf."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.setup.nhc.importer import ImportedLine, Importer, Outcome
from slurm_gpucheck.setup.nhc.writer import config_text
from slurm_gpucheck.system.files import MIB, read_text

MAX_BYTES = MIB // 4  # the config is some times longer, and may be 1 MiB


class ImportedConfig(NamedTuple):
    config: str  # the text of a config file
    lines: Sequence[ImportedLine]  # all but comments and empty lines

    @property
    def dropped(self) -> list[ImportedLine]:
        return [line for line in self.lines if line.outcome is Outcome.DROPPED]

    def to_json(self) -> dict[str, Any]:
        lines = [
            {"line": line.line, "text": line.text, "outcome": line.outcome.value, "why": line.why or None}
            for line in self.lines
        ]
        return {"schema": SCHEMA, "config": self.config, "lines": lines}


def import_nhc(file: str | os.PathLike[str], *, adopt: bool = False) -> ImportedConfig:
    """Turns an nhc.conf into a config, and runs nothing from it.

    With `adopt`, the config has the sweeper take over the nodes that NHC has drained.
    """
    text = read_text(file, MAX_BYTES, errors="replace")  # a comment may be in any encoding
    if "\0" in text:
        raise GpucheckError(f"{file}: not UTF-8 text; save it as UTF-8")
    importer = Importer()
    lines = importer.convert(text)
    if lines and "||" not in text:
        raise GpucheckError(f"{file}: not an nhc.conf, as no line has the form `TARGET || CHECK`")
    config = config_text(os.path.basename(file), lines, importer.only_observes, adopt)
    if len(config) > MIB:
        raise GpucheckError(f"{file}: its config would be larger than the limit of 1 MiB; split the file")
    return ImportedConfig(config, lines)
