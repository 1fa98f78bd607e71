"""What the policies know besides a node's incident, and what they answer."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.deep.registry import all_deep_checks
from slurm_gpucheck.drain.overrides import Overrides
from slurm_gpucheck.history.model import Event
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.model.rack import RackIncident
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.text import suggestion


class Catalogue(NamedTuple):
    """The names of the checks that this host knows."""

    deep: Sequence[str]  # in running order
    suite: frozenset[str]  # what every test runs
    named_by_site: frozenset[str]  # the suite, if it is not the default one
    gpu_tests: frozenset[str]
    need_partners: frozenset[str]
    about_gpus: frozenset[str]  # fast and deep checks whose failure is a GPU's fault
    can_storm: frozenset[str]  # fast checks that one cause can fail on many nodes

    @classmethod
    def of(cls, config: Config) -> "Catalogue":
        """Raises ConfigError if the suite names a check that nothing implements."""
        deep, fast = all_deep_checks(config), all_checks()
        settings = config.section(SweeperSettings)
        suite = frozenset(settings.checks)
        for name in sorted(suite - deep.keys()):
            raise ConfigError(
                f"{config.path}: sweeper.checks cannot be {name!r:.60}; {suggestion(name, list(deep))}"
            )
        gpu_tests = frozenset(name for name, check in deep.items() if check.tests_gpus)
        return cls(
            deep=tuple(deep),
            suite=suite,
            named_by_site=suite if settings.has_own_suite else frozenset(),
            gpu_tests=gpu_tests,
            need_partners=frozenset(name for name, check in deep.items() if check.needs_partners),
            about_gpus=gpu_tests | {name for name, check in fast.items() if check.about_gpus},
            can_storm=frozenset(name for name, check in fast.items() if not check.own_gpu)
            | config.commands.keys(),
        )


class Situation(NamedTuple):
    now: float
    settings: SweeperSettings
    checks: Catalogue
    enforces: Callable[[str, str | None], bool]  # whether a node's mode lets a check's failure drain it
    overrides: Overrides = Overrides()
    storms: Collection[str] = ()
    storm_window: float = 900.0
    rack_incidents: Mapping[str, RackIncident] = {}  # by node

    def may_intervene(self, node: str, check: str | None = None) -> bool:
        """Whether we may act on a failure of that check there. With no check, the node's mode decides."""
        is_overruled = self.overrides.paused or check in self.overrides.silenced_on(node)
        return not is_overruled and self.enforces(node, check)

    def rack_incident_of(self, incident: Incident) -> RackIncident | None:
        """None again once a test has shown a fault of the node's own."""
        return None if incident.reason.far_end is None else self.rack_incidents.get(incident.node)

    def is_shared(self, incident: Incident) -> bool:
        """Whether a storm or its rack explains the fault, which is then not held against the node."""
        return incident.in_storm or self.rack_incident_of(incident) is not None

    def remedy_limit(self, incident: Incident) -> int:
        rack = self.rack_incident_of(incident)
        return rack.trays[incident.node] if rack else self.settings.max_remedies

    def is_recent(self, incident: Incident) -> bool:
        """Whether the breaker counts it towards a storm."""
        return incident.in_storm or self.now - incident.since <= self.storm_window

    def as_written(self, incident: Incident, reason: Reason | None = None) -> Reason:
        """The incident's reason, or another in its place, with the whole debt and, if it is old, its date."""
        reason = (reason or incident.reason).owing(incident.owed)
        return reason._replace(out_since="") if self.is_recent(incident) else reason.dated(incident.since)


class Step(NamedTuple):
    """A node's next incident, and the events on the way there."""

    incident: Incident | None  # None once the node is back in service
    events: tuple[Event, ...] = ()
    must_write: bool = False  # Slurm does not show the incident's reason yet
