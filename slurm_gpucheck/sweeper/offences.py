"""How often a node, or one of its cards, has come back from a fault of late."""

from collections.abc import Sequence

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.results import Finding, GpuIdentity, Report
from slurm_gpucheck.sweeper.situation import Situation


def card_behind(finding: Finding, gpus: Sequence[GpuIdentity]) -> GpuIdentity | None:
    uuids = (gpu.uuid for gpu in gpus if (gpu.address, gpu.serial) == (finding.device, finding.serial))
    return GpuIdentity(finding.device or "", finding.serial, next(uuids, None)) if finding.serial else None


def count(report: Report, at: Situation, history: HistoryReader) -> int:
    """A release starts afresh. A card takes its count along to another node, and leaves none behind."""
    since = at.now - at.settings.repeat_days * 86400
    own = history.events(nodes=[report.node], kinds=[Kind.RESUMED, Kind.RELEASED], since=since)
    since = max([since, *(event.time for event in own if event.kind is Kind.RELEASED)])
    serials = [gpu.serial for gpu in report.gpus]
    cards = [gpu for gpu in report.gpus if gpu.serial]

    def is_of(event: Event, card: GpuIdentity) -> bool:
        """Where a module's two GPUs share its serial, the UUID tells them apart."""
        is_alone = serials.count(card.serial) == 1
        return event.serial == card.serial and (is_alone or event.device in (None, card.uuid))

    resumed = [event for event in own if event.kind is Kind.RESUMED]
    by_node = [event for event in resumed if not event.serial or any(is_of(event, card) for card in cards)]
    by_card = []
    for card in cards:
        returns = history.events(serial=card.serial, kinds=[Kind.RESUMED], since=since)
        by_card.append([event for event in returns if is_of(event, card)])

    def offences(returns: list[Event]) -> int:
        """Only a return from a fault of the node's own has an action."""
        return len([event for event in returns if event.action and event.time >= since])

    return max(map(offences, (by_node, *by_card)))
