"""Whole racks: a job that needs all of a rack's NVLink domain cannot use one that lacks a node."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.history import racks as notes
from slurm_gpucheck.model.rack import RackIncident
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.slurm import racks as slurm_racks
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.system.hostlist import fold, natural_order


class RackState(NamedTuple):
    name: str
    nodes: Sequence[str]
    missing: Sequence[str]  # out of service, or kept from jobs
    is_idle: bool  # whole, and with no job
    domain: str  # as the sweeper last found it

    @property
    def in_service(self) -> int:
        return len(self.nodes) - len(self.missing)


class Racks(NamedTuple):
    states: Sequence[RackState] = ()
    incidents: Sequence[RackIncident] = ()

    @property
    def incomplete(self) -> list[RackState]:
        """Those that lack least come first, as they are the quickest to make whole."""
        return sorted((rack for rack in self.states if rack.missing), key=lambda rack: len(rack.missing))

    @property
    def summary(self) -> str:
        whole, idle = len(self.states) - len(self.incomplete), sum(rack.is_idle for rack in self.states)
        return f"{whole:,} of {len(self.states):,} whole, {idle:,} of them idle"

    def to_json(self) -> dict[str, Any]:
        return {
            "racks": [
                {
                    "rack": rack.name,
                    "hosts": fold(rack.nodes),
                    "size": len(rack.nodes),
                    "in_service": rack.in_service,
                    "whole": not rack.missing,
                    "idle": rack.is_idle,
                    "missing": list(rack.missing),
                    "domain": rack.domain,
                }
                for rack in self.states
            ],
            "rack_incidents": [
                {
                    "rack": incident.rack,
                    "since": incident.since,
                    "nodes": sorted(incident.trays, key=natural_order),
                    "links": list(incident.links),
                    "suspect": incident.suspect,
                }
                for incident in self.incidents
            ],
        }


def read_racks(
    config: Config, slurm: Slurm, history: OptionalHistory, nodes: Sequence[Node], missing: Collection[str]
) -> Racks:
    by_name = {node.name: node for node in nodes}
    surveyed, states = history.read(notes.read_racks), []
    for name, listed in slurm_racks.members(slurm_racks.by_node(config, slurm)).items():
        own = [node for node in listed if node in by_name]
        lacking = [node for node in own if node in missing]
        is_idle = not lacking and all(by_name[node].idle for node in own)
        if own:
            states.append(
                RackState(name, own, lacking, is_idle, surveyed[name].domain if name in surveyed else "")
            )
    # With no sweeper running, a note can outlive its incident.
    noted = history.read(notes.read_incidents).values()
    incidents = [incident for incident in noted if any(node in missing for node in incident.trays)]
    return Racks(sorted(states, key=lambda rack: natural_order(rack.name)), incidents)
