"""Checked matmuls in one precision. A case is a batch: fresh matrices, multiplied several times."""

import hashlib
import random
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median_high
from typing import NamedTuple

from slurm_gpucheck.deep.checks.compute import reference
from slurm_gpucheck.deep.checks.compute.cublas import Matmul, Unsupported
from slurm_gpucheck.deep.checks.compute.load import Load, data_seed
from slurm_gpucheck.deep.checks.compute.precisions import Number, Precision, Shape
from slurm_gpucheck.deep.checks.compute.results import Case, MatmulResult
from slurm_gpucheck.deep.gpu.device import CELL, THREADS, Buffer, Device

_FEWEST_PRODUCTS, _MOST_PRODUCTS = 2, 48  # in a batch
_COMPARED_AT_ONCE = 4
_SQUARE, _NARROW, _RAGGED = range(3)
_SHAPE_OF_A_CASE = (_SQUARE, _NARROW, _RAGGED, *[_SQUARE] * 5)
_WORKSPACE = 32 << 20
_SAMPLED = 16  # runs of each matrix that the CPU multiplies too
_KEPT_EXAMPLES = 8


def _shapes_on(gpu: Device, precision: Precision) -> tuple[Shape, Shape, Shape]:
    return precision.shapes(gpu.properties["totalGlobalMem"], gpu.properties["multiProcessorCount"])


class Memory(NamedTuple):
    """What all precisions share."""

    left: Buffer
    right: Buffer
    first: Buffer
    repeats: Buffer  # room for several, so that one reading of the first product serves them all
    workspace: Buffer
    digest: Buffer

    @classmethod
    def allocate(cls, gpu: Device, precisions: Sequence[Precision]) -> "Memory":
        operand = product = 0
        for precision in precisions:
            for shape in _shapes_on(gpu, precision):
                operand = max(operand, max(shape.rows, shape.columns) * shape.depth * precision.left.size)
                product = max(product, shape.rows * shape.columns * precision.sums.size)
        sizes = operand, operand, product, 2 * product, min(_WORKSPACE, operand), 8 * THREADS
        return cls(*map(gpu.allocate, sizes))


def kernel_choices(gpu: Device, precision: Precision) -> list[Callable[[], object]]:
    """One for each shape. cuBLAS takes up to 0.15 s to choose a kernel, and then remembers its choice."""
    return [
        partial(Matmul, precision, shape, _output_of(precision, place), Buffer(0, _WORKSPACE))
        for place, shape in enumerate(_shapes_on(gpu, precision))
    ]


def _output_of(precision: Precision, place: int) -> Number:
    return precision.output if place == _SQUARE else precision.sums


class _Plan(NamedTuple):
    """One shape, and the parts of the memory that it uses."""

    shape: Shape
    output: Number
    matmul: Matmul
    left: Buffer
    right: Buffer
    first: Buffer
    repeats: Sequence[Buffer]  # side by side


class MatmulLoad(Load):
    kind = "matmul"
    least_cases = 4  # each shape, and the timed one twice

    def __init__(self, gpu: Device, precision: Precision, memory: Memory, seed: int) -> None:
        super().__init__(precision.name, seed)
        self._gpu, self._precision, self._memory = gpu, precision, memory
        self._shapes = _shapes_on(gpu, precision)
        self._plans: dict[int, _Plan | None] = {}
        self._referenced: set[tuple[int, Shape]] = set()
        self._products = self._wrong = 0
        self._examples: list[str] = []
        self._error = 0.0
        self._pace = 0.0  # operations a second, in the last batch of squares
        self.tflops: list[float] = []  # of each batch of squares
        self.batch_seconds = 0.0  # to aim at; filling the matrices costs a long batch less
        self.must_spoil = False  # its next batch, for `--inject`

    @property
    def is_supported(self) -> bool:
        return self._plan(_SQUARE) is not None

    def prepare_meanwhile(self) -> None:
        """cuBLAS takes a while to load a kernel."""
        self._gpu.chores.extend(partial(self._plan, place) for place in range(len(self._shapes)))

    def _plan(self, place: int) -> _Plan | None:
        if place not in self._plans:
            try:
                self._plans[place] = self._new_plan(place)
            except Unsupported:
                self._plans[place] = None
        return self._plans[place]

    def _new_plan(self, place: int) -> _Plan:
        precision, memory, shape = self._precision, self._memory, self._shapes[place]
        output = _output_of(precision, place)
        left = memory.left._replace(size=shape.rows * shape.depth * precision.left.size)
        right = memory.right._replace(size=shape.columns * shape.depth * precision.right.size)
        size = shape.rows * shape.columns * output.size
        first, room = memory.first._replace(size=size), min(memory.repeats.size // size, _COMPARED_AT_ONCE)
        repeats = [Buffer(memory.repeats.pointer + at * size, size) for at in range(room)]
        matmul = Matmul(precision, shape, output, memory.workspace)
        matmul.run(left, right, repeats[0])  # loads the kernel, which must not be timed
        return _Plan(shape, output, matmul, left, right, first, repeats)

    def run(self, case: Case, meanwhile: Callable[[], None]) -> str:
        place = _SHAPE_OF_A_CASE[case.number % len(_SHAPE_OF_A_CASE)]
        plan = self._plan(place) or self._plan(_SQUARE)
        if plan is None:
            return ""
        products = self._products_in_a_batch(plan.shape)
        seconds = self._gpu.timed(partial(self._queue_batch, case, plan, products), meanwhile)
        self.seconds += seconds
        self._products += products
        if plan.shape == self._shapes[_SQUARE]:
            self._pace = products * plan.shape.operations / seconds
            self.tflops.append(self._pace / 1e12)
        wrong, examples = self._gpu.take_errors()
        if wrong:
            self.note_wrong(case)
            self._wrong += wrong
            where = "x".join(map(str, plan.shape))
            room = _KEPT_EXAMPLES - len(self._examples)
            self._examples += [f"case {case.number}, {where}, {example}" for example in examples[:room]]
        if (case.seed, plan.shape) not in self._referenced:
            self._referenced.add((case.seed, plan.shape))
            self._sample_for_the_cpu(case, plan)
        return hashlib.sha256(self._gpu.read(*self._memory.digest)).hexdigest()[:16]

    def _products_in_a_batch(self, shape: Shape) -> int:
        wanted = round(self.batch_seconds * self._pace / shape.operations)
        return max(_FEWEST_PRODUCTS, min(wanted, _MOST_PRODUCTS))

    def _queue_batch(self, case: Case, plan: _Plan, products: int) -> None:
        gpu, precision = self._gpu, self._precision
        self._fill(plan.left, precision.left, plan.shape.rows, data_seed(case, "left"))
        self._fill(plan.right, precision.right, plan.shape.columns, data_seed(case, "right"))
        self._multiply(plan, plan.first)
        for made in range(1, products, len(plan.repeats)):
            repeats = plan.repeats[: products - made]
            for repeat in repeats:
                self._multiply(plan, repeat)
            if self.must_spoil:
                self.must_spoil = False
                gpu.flip_bit(repeats[-1].pointer + repeats[-1].size // 2)
            gpu.over("matrices.compare", plan.first, repeats[0].pointer, len(repeats), gpu.errors.pointer)
        gpu.clear(self._memory.digest)
        gpu.over("matrices.digest", plan.first, self._memory.digest.pointer)

    def _multiply(self, plan: _Plan, product: Buffer) -> None:
        for _ in self._gpu.repeats():
            plan.matmul.run(plan.left, plan.right, product)

    def _fill(self, matrix: Buffer, number: Number, runs: int, seed: int) -> None:
        cells = matrix.size // runs // CELL
        self._gpu.launch(
            "matrices.fill", runs, matrix.pointer, cells, seed, number.exponent_bits, number.fraction_bits
        )

    def _sample_for_the_cpu(self, case: Case, plan: _Plan) -> None:
        """Only even runs, as the odd ones may hold edge values."""

        def read(matrix: Buffer, number: Number, runs: int, places: list[int]) -> reference.Runs:
            size = matrix.size // runs
            return reference.Runs(number, [self._gpu.read(matrix.pointer + at * size, size) for at in places])

        shape, choices = plan.shape, random.Random(data_seed(case))
        rows = choices.choices(range(0, shape.rows, 2), k=_SAMPLED)
        columns = choices.choices(range(0, shape.columns, 2), k=_SAMPLED)
        left = read(plan.left, self._precision.left, shape.rows, rows)
        right = read(plan.right, self._precision.right, shape.columns, columns)
        product = read(plan.first, plan.output, shape.columns, columns)

        def compare() -> None:
            error = reference.largest_error(left, right, product, rows)
            self._error = max(self._error, error)
            if error > self._precision.tolerance:
                self.note_wrong(case)

        self._gpu.chores.append(compare)

    def result(self) -> MatmulResult:
        rows, columns, depth = self._shapes[_SQUARE]
        return MatmulResult(
            shape=(rows, columns, depth),
            products=self._products,
            seconds=self.seconds,
            digest=self.first_digest,
            tflops=median_high(self.tflops),
            wrong=self._wrong,
            examples=self._examples,
            error=self._error,
            tolerance=self._precision.tolerance,
            first_wrong=self.first_wrong,
        )
