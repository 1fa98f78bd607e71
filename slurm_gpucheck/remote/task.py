"""A task is work that the controlling side asks of a node. An answer is what comes back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar, Generic, TypeVar

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError

R = TypeVar("R", covariant=True)


class Task(ABC, Generic[R]):
    """Subclass it as a frozen dataclass, at the top level of any module of this package.

    The fields travel to the node, and the result of `run` travels back, each by its type annotation.
    """

    has_heartbeat: ClassVar[bool] = True  # False for a task that another program replaces

    @abstractmethod
    def run(self, config: Config) -> R:
        """Runs on the node, with the node's own config. A GpucheckError becomes the answer's problem."""


class PartnerError(GpucheckError):
    """A task could not work because of another node of its group."""


class Upgrade(str, Enum):
    """Which side speaks the older version of the protocol."""

    NODE = "node"
    CONTROLLER = "controller"

    @property
    def message(self) -> str:
        if self is Upgrade.NODE:
            return "this node has an older gpucheck than the host that tests it: upgrade the node"
        return "this node has a newer gpucheck than the host that tests it: upgrade that host"


@dataclass(frozen=True)
class Answer(Generic[R]):
    value: R | None = None  # None if there is a problem
    problem: str = ""
    lost: bool = False  # the node said nothing at all
    upgrade: Upgrade | None = None  # the two sides speak different versions, so the task did not run
    by_partner: bool = False  # the problem lies with another node of its group
