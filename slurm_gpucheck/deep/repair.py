"""The node's side of a repair: saving evidence, resetting its GPUs, and forgetting latched faults."""

from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.node import boot_proof, fast_checks, state
from slurm_gpucheck.probes import host, saved
from slurm_gpucheck.system import process

RESET_SECONDS = 180.0


def evidence(config: Config) -> dict[str, Any]:
    journal = [entry._asdict() | {"finding": entry.finding.to_json()} for entry in state.journal()]
    return {"snapshot": saved.to_json(fast_checks.read_node(config)), "journal": journal}


def reset(config: Config) -> None:
    """By this node's own config: the controlling side can neither switch it on nor choose the command."""
    settings = config.section(SweeperSettings)
    if not settings.reset:
        raise GpucheckError(f"[sweeper] reset is not switched on in {config.path} on this node")
    ended = process.run(settings.reset_command, RESET_SECONDS)
    if ended.code != 0:
        raise GpucheckError(f"{settings.reset_command[0]} failed: {ended.why}")


def repaired(config: Config, clear: bool, proven: bool) -> None:
    if clear:
        state.clear_latches()
    if proven:
        boot_proof.record(host.boot_id())
