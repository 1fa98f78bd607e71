"""What the matmuls of a precision and the test of a unit have in common."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from slurm_gpucheck.deep.checks.compute.results import Case, Kind


class Load(ABC):
    """An endless series of cases, each with fresh data and a few milliseconds long."""

    kind: ClassVar[Kind]
    least_cases: ClassVar[int]  # however short the run

    def __init__(self, name: str, seed: int) -> None:
        self.name, self.seed = name, seed
        self.cases = 0
        self.seconds = 0.0  # on the GPU
        self.first_digest = ""
        self.first_wrong: Case | None = None

    def run_next(self, meanwhile: Callable[[], None]) -> None:
        digest = self.run(Case(self.kind, self.name, self.seed, self.cases), meanwhile)
        self.first_digest = self.first_digest or digest
        self.cases += 1

    @abstractmethod
    def run(self, case: Case, meanwhile: Callable[[], None]) -> str:
        """Runs and checks it, and returns a digest on which like GPUs agree."""

    def note_wrong(self, case: Case) -> None:
        self.first_wrong = self.first_wrong or case


def data_seed(case: Case, operand: str = "") -> int:
    text = " ".join(map(str, (*case, operand)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")
