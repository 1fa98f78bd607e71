"""The TOML parser, loaded only when there is something to parse."""

import sys
from typing import Any

from slurm_gpucheck.system.locations import DATA_DIR


def parse(text: str) -> dict[str, Any]:
    """Raises ValueError, with the line and column."""
    if not text.strip():
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def shipped_table(name: str) -> dict[str, Any]:
    """A file of the package's data folder."""
    with open(f"{DATA_DIR}/{name}.toml", encoding="utf-8") as file:
        return parse(file.read())
