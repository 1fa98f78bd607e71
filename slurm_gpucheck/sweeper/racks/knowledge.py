"""What the sweeper knows of racks. Its passes, its tests and its survey share one of these."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from slurm_gpucheck.history import racks as notes
from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.model.rack import CLIQUE, Rack, RackIncident, stray
from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.sweeper.archive import Archive


class Tray(NamedTuple):
    """What a node says of itself."""

    in_rack: bool = False
    has_joined: bool = False  # its fabric is up, so `domain` can be compared
    domain: str = ""
    chassis: str = ""


class RackKnowledge:
    """Each table is replaced whole and never changed, so other threads can read it."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.racks: Mapping[str, Rack] = archive.read(notes.read_racks, {})
        self.incidents: Mapping[str, RackIncident] = archive.read(notes.read_incidents, {})
        self.rack_of: Mapping[str, str] | None = None  # by node; None until Slurm has been asked
        self.trays: Mapping[str, Tray] = {}  # of the nodes that have been asked
        # Only passes use these three.
        self.with_news: set[str] = set()  # racks to survey soon
        self.last_out: set[str] = set()  # the nodes that were out of service in the last pass
        self.last_notes: set[tuple[str, str]] = set()  # each node's note of its journal in that pass

    def keep_racks(self, changed: Mapping[str, Rack | None]) -> None:
        if any(rack != self.racks.get(name) for name, rack in changed.items()):
            self.racks = {name: rack for name, rack in {**self.racks, **changed}.items() if rack}
            self._archive.write(partial(notes.save_racks, changed))

    def keep_incident(self, rack: str, incident: RackIncident | None) -> None:
        if incident != self.incidents.get(rack):
            self.incidents = {name: each for name, each in {**self.incidents, rack: incident}.items() if each}
            self._archive.write(partial(notes.save_incidents, {rack: incident}))

    def incidents_by_tray(self) -> dict[str, RackIncident]:
        return {node: incident for incident in self.incidents.values() for node in incident.trays}

    def judged(self, report: Report, incident: Incident) -> Report:
        """A node cannot see that it has strayed, so one that is out for that is held against its rack."""
        if CLIQUE not in incident.owed or CLIQUE not in report.judged or report.failures:
            return report
        rack = next((rack for rack in self.racks.values() if report.node in rack.nodes), None)
        is_unread = not report.domain and report.status is Status.UNKNOWN
        if rack is None and (self.rack_of is None or report.node in self.rack_of):
            finding = Finding(CLIQUE, Status.UNKNOWN, "its rack has not been surveyed yet")
        elif rack is None or rack.domain in ("", report.domain) or is_unread:
            return report
        else:
            finding = stray(report.domain, rack)
        return report._replace(findings=(*report.findings, finding))
