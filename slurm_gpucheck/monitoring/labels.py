"""Label values for the sweeper's metrics. Free text is never one, since each value makes a new series."""

import re

from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.registry import all_deep_checks
from slurm_gpucheck.model.reason import BURN_IN, HELD, RELEASED, TESTING, Reason, Withheld
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.slurm.model import Node

OTHER = "other"
_STATES = {*(action.value for action in Action), TESTING, HELD, RELEASED, BURN_IN}
_HELD_BACK_BY = {"observe", "breaker", "paused", "silenced"}
_CAUSES_THAT_ARE_NO_CHECK = ("adopted", "baseline", "unproven", BURN_IN)
_CHECK_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,59}")


class Labels:
    def __init__(self, config: Config) -> None:
        self._known_causes = {
            *all_checks(),
            *config.commands,
            *all_deep_checks(config),
            *_CAUSES_THAT_ARE_NO_CHECK,
        }

    def of_drained(self, node: Node) -> tuple[str, str]:
        """The cause and the state."""
        reason = node.our_reason
        if reason is None or reason.word not in _STATES:
            return OTHER, OTHER
        return self._check_of(reason) or reason.word, reason.word

    def of_withheld(self, withheld: Withheld) -> tuple[str, str]:
        """The cause, and what held the drain back."""
        return self._check_of(
            withheld.reason
        ) or OTHER, withheld.why if withheld.why in _HELD_BACK_BY else OTHER

    def _check_of(self, reason: Reason) -> str | None:
        """A failed check may be installed on the nodes alone. In other reasons, a note can look like one."""
        if reason.check in self._known_causes:
            return reason.check
        if reason.action and reason.check and _CHECK_NAME.fullmatch(reason.check):
            return reason.check
        return None
