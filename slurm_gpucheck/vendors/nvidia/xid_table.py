"""The table of Xids and SXids, and a site's overrides of it."""

from collections.abc import Mapping
from functools import cache
from typing import Any, cast

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.schema import Setting, setting
from slurm_gpucheck.config.toml import shipped_table
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.model.snapshot import KernelEvent
from slurm_gpucheck.vendors.registry import Meaning

# Beside the actions, which fail the node: say nothing, warn, or warn and point at the job.
VERDICTS = ("ignore", "warn", "application", *(action.value for action in Action if action.rank))
_VERDICT = cast(Setting, setting("warn", "", choices=VERDICTS))


def overrides(table: Mapping[str, Any], where: str) -> dict[int, str]:
    for code in table:
        if not code.isdecimal():
            raise ConfigError(f'{where}.{code}: the key must be a number, as in 79 = "reboot"')
    return {int(code): _VERDICT.convert(value, f"{where}.{code}") for code, value in table.items()}


def look_up(kind: str, code: int, variant: str) -> tuple[str, str]:
    """The verdict and the meaning of an `xid` or `sxid`."""
    table = _shipped()[kind]
    entry = table.get(str(code), table["other"])
    by_text = table["nvlink5"] if entry.get("nvlink5") else entry.get("by_text", {})
    return by_text.get(variant.partition(":")[0], entry["verdict"]), entry["meaning"]


def explain(event: KernelEvent, config: Config) -> Meaning | None:
    if event.kind == "off-bus":
        return Meaning("reboot", "has fallen off the bus")
    if event.kind != "xid":
        return None
    verdict, meaning = look_up("xid", event.code, event.variant)
    verdict = overrides(config.xid, "xid").get(event.code, verdict)
    return Meaning(verdict, f"logged Xid {event.code} ({meaning})")


@cache
def _shipped() -> dict[str, Any]:
    return shipped_table("xid")
