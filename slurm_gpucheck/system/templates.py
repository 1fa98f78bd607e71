"""HTML templates in which every value is escaped."""

from pathlib import Path

import jinja2

from slurm_gpucheck.model.text import one_line


def environment(folder: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )


def _printable(value: object) -> object:
    if value is None:
        return ""
    return one_line(value) if type(value) is str else value
