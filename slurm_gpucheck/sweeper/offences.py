"""How often a node, or one of its cards, has come back from a fault of late."""

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.results import Report
from slurm_gpucheck.sweeper.situation import Situation


def count(report: Report, at: Situation, history: HistoryReader) -> int:
    """A release starts afresh. A card takes its count along to another node, and leaves none behind."""
    since = at.now - at.settings.repeat_days * 86400
    own = history.events(nodes=[report.node], kinds=[Kind.RESUMED, Kind.RELEASED], since=since)
    since = max([since, *(event.time for event in own if event.kind is Kind.RELEASED)])
    serials = {gpu.serial for gpu in report.gpus if gpu.serial}
    by_node = [event for event in own if event.kind is Kind.RESUMED and event.serial in (None, *serials)]
    by_card = [history.events(serial=serial, kinds=[Kind.RESUMED], since=since) for serial in serials]

    def offences(returns: list[Event]) -> int:
        """Only a return from a fault of the node's own has an action."""
        return len([event for event in returns if event.action and event.time >= since])

    return max(map(offences, (by_node, *by_card)))
