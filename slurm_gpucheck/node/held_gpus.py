"""The node's copy of its GPU holds, so that a hook can excuse a held card with no call to Slurm."""

import time
from collections.abc import Iterator, Sequence

from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.gpu_hold import GpuHold
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node import state
from slurm_gpucheck.node.fast_checks import GPU_HOLD, HELD_GPUS


def store(holds: Sequence[GpuHold]) -> None:
    try:
        state.write_file(HELD_GPUS, {"holds": holds}, durable=True)
    except OSError as error:
        raise GpucheckError(f"{state.path_of(HELD_GPUS)} cannot be saved: {error.strerror}") from None


def in_force(node: Snapshot) -> list[GpuHold]:
    """A file that cannot be read holds nothing, so the card's faults drain the node."""
    try:
        holds = [GpuHold(*row) for row in state.read_file(HELD_GPUS)["holds"]]
        return [hold for hold in holds if hold.until > time.time() and not is_swapped(hold, node)]
    except (OSError, GpucheckError, *state.DAMAGED):
        return []


def card_at(node: Snapshot, address: str) -> str:
    """Its serial, or else its UUID, in letters and digits. Empty for a card that has never told them."""
    gpu = node.gpu_at(address)
    if gpu and gpu.serial:
        return _plain(gpu.serial)
    for card in node.cards:  # as it was seen earlier in this boot
        if card.address == address and card.serial:
            return _plain(card.serial)
    return _plain(gpu.uuid) if gpu and gpu.uuid and not gpu.errors else ""


def is_swapped(hold: GpuHold, node: Snapshot) -> bool:
    """A dead card tells nothing, so only another name proves a swap."""
    return bool(hold.card) and card_at(node, hold.address) not in ("", hold.card)


def excused(findings: Sequence[Finding], node: Snapshot, profile: Profile) -> list[Finding]:
    """What is wrong with a held card is only a warning."""
    addresses = {hold.address for hold in in_force(node)}

    def judged(finding: Finding) -> Finding:
        is_serious = finding.observed or finding.status in (Status.FAIL, Status.UNKNOWN)
        if not (is_serious and _is_about(finding, addresses, node, profile)):
            return finding
        message = f"{finding.message}; that GPU is held, so the node works on"
        return finding._replace(status=Status.WARN, action=Action.NONE, message=message, observed=False)

    return [judged(finding) for finding in findings]


def given_to_job(node: Snapshot) -> Iterator[Finding]:
    """The last guard, for when the job that keeps the card has been cancelled or preempted."""
    if node.phase == "prolog" and node.job:
        for hold in in_force(node):
            if hold.slurm_index in node.job.gpus:
                text = f"{hold.label} is held, but Slurm gave it to job {node.job.id}"
                yield Finding(GPU_HOLD, Status.FAIL, text, Action.RECHECK, hold.address)


def _is_about(finding: Finding, addresses: set[str], node: Snapshot, profile: Profile) -> bool:
    if finding.check == "driver-hang":  # the other cards could not be read either
        return False
    if finding.check == "gpu-count":
        unseen = {gpu.address for gpu in node.gpus_on_bus if not (gpu.hidden or node.gpu_at(gpu.address))}
        return bool(unseen) and unseen <= addresses and len(node.gpus_on_bus) >= profile.gpus
    return finding.device in addresses


def _plain(name: str) -> str:
    return "".join(character for character in name if character.isascii() and character.isalnum())
