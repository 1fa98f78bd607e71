"""What admins need of a vendor: its versions, its reset, its own report and its advice."""

import os
from collections.abc import Iterable
from typing import Protocol, cast

from slurm_gpucheck import vendors
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.model.software import Software
from slurm_gpucheck.vendors import registry


class Upkeep(Protocol):
    """A vendor's `upkeep.py`."""

    MODEL_WORD: str  # the names of its GPUs have this
    FACTS: tuple[str, ...]  # the keys that `software` gives
    RESET_FAILURE: str  # if not empty: what its reset command prints when it fails, although it exits 0
    REPORT_PROGRAM: str
    REPORT_FILE: str  # its name in a bundle

    def reset_command(self) -> tuple[str, ...]:
        """For all GPUs of this node."""

    def software(self, node: Snapshot, start_runtime: bool) -> Software:
        """With `start_runtime`, it also has the library that jobs use list its devices."""

    def report(self, seconds: float) -> str:
        """What the vendor's support asks for. Empty if the program is not installed."""


def of(vendor: str) -> Upkeep:
    return cast(Upkeep, registry.module_of(vendor, "upkeep"))


def of_this_node() -> Upkeep:
    return of(registry.vendor_of_this_node())


def of_all() -> list[Upkeep]:
    return [of(name) for name in registry.all_vendors()]


def maker_of(models: Iterable[str]) -> str | None:
    """The vendor of GPUs with these names."""
    text = " ".join(models)
    return next((name for name in registry.all_vendors() if of(name).MODEL_WORD in text), None)


def advice_files() -> dict[str, str]:
    """By vendor. Each adds to review/advice.toml."""
    paths = {name: f"{vendors.__path__[0]}/{name}/advice.toml" for name in registry.all_vendors()}
    return {name: path for name, path in paths.items() if os.path.exists(path)}
