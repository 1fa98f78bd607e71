"""What `compute` measures on one GPU."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from slurm_gpucheck.deep.gpu.sampler import Readings

Kind = Literal["matmul", "unit"]


class Case(NamedTuple):
    """One batch of products, or one launch of a unit's kernel. This is all it takes to run it again."""

    kind: Kind
    name: str  # the precision or the unit
    seed: int  # of the run
    number: int

    def __str__(self) -> str:
        return f"case {self.number} of the {self.name} {self.kind} test, with seed {self.seed}"


class MatmulResult(NamedTuple):
    shape: tuple[int, int, int]  # the one that is timed
    products: int
    seconds: float
    digest: str  # of the first product
    tflops: float
    wrong: int  # words of repeats that differ from their batch's first product
    examples: Sequence[str]
    error: float  # the largest, against the CPU's entries
    tolerance: float
    first_wrong: Case | None = None


class UnitResult(NamedTuple):
    cases: int
    seconds: float
    reached: int  # SMs
    digest: str  # that most SMs gave for the first case
    outvoted: Sequence[int] = ()  # SMs whose results differ from those of most others
    inexact: Sequence[int] = ()  # SMs that missed an exact reference
    undecided: bool = False  # the SMs differed, and there was no majority
    first_wrong: Case | None = None


class PlantedFault(NamedTuple):
    """It flips one bit of the results of one unit of one SM. kernels/unit.cuh says more."""

    unit: str
    sm: int
    bit: int
    lane: int | None = None  # or all of them
    levels: tuple[int, int] = (0, 256)  # the inputs' sizes that it affects: the lowest, and how many
    once_in: int = 1  # of those operations


class ComputeResult(NamedTuple):
    tensor: str  # the precision that heated the card
    matmuls: dict[str, MatmulResult]  # by precision
    load: Readings
    seed: int = 0
    sm_count: int = 0
    units: dict[str, UnitResult] = {}
    replayed: Sequence[tuple[Case, str]] = ()  # each kept case that ran again, with its digest
    planted: Sequence[PlantedFault] = ()

    @property
    def seconds(self) -> float:
        """For which the GPU was at work."""
        in_matmuls = sum(matmul.seconds for matmul in self.matmuls.values())
        return in_matmuls + sum(unit.seconds for unit in self.units.values())
