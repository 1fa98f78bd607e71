"""Matmuls through cuBLASLt, the one interface that has every precision."""

import ctypes
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

from slurm_gpucheck.deep.checks.compute.precisions import FLOAT32, FLOAT64, INT32, Number, Precision, Shape
from slurm_gpucheck.deep.gpu.device import Buffer

_TRANSPOSE_A, _MAX_WORKSPACE = 3, 1
_NOT_SUPPORTED = 15
_SCALARS: dict[Number, type[c_float | c_double | c_int]] = {FLOAT32: c_float, FLOAT64: c_double, INT32: c_int}


class Unsupported(Exception):
    """This card or this library has no such matmul."""


class CublasError(Exception):
    pass


@cache
def library() -> Any:
    return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), f"cublasLt{name}")(*arguments):
        raise Unsupported if status == _NOT_SUPPORTED else CublasError(f"cublasLt{name} gave status {status}")


def _create(name: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    _call(f"{name}Create", byref(made), *arguments)
    return made


@cache
def handle() -> c_void_p:
    return _create("")


def _layout(number: Number, runs: int, length: int) -> c_void_p:
    return _create("MatrixLayout", number.code, c_uint64(length), c_uint64(runs), c_int64(length))


class Matmul:
    """The transpose of the left matrix times the right one, which fp8 requires.

    The product has a run of `shape.rows` numbers for each of `shape.columns`.
    """

    def __init__(self, precision: Precision, shape: Shape, output: Number, workspace: Buffer) -> None:
        scalar = _SCALARS[precision.sums]
        self._one, self._zero, self._workspace = scalar(1), scalar(0), workspace
        self._operation = _create("MatmulDesc", precision.compute, precision.sums.code)
        _call("MatmulDescSetAttribute", self._operation, _TRANSPOSE_A, byref(c_int(1)), c_size_t(4))
        self._left = _layout(precision.left, shape.rows, shape.depth)
        self._right = _layout(precision.right, shape.columns, shape.depth)
        self._product = _layout(output, shape.columns, shape.rows)
        preference, found = _create("MatmulPreference"), c_int()
        room = c_uint64(workspace.size)
        _call("MatmulPreferenceSetAttribute", preference, _MAX_WORKSPACE, byref(room), c_size_t(8))
        self._algorithm = (c_uint64 * 16)()  # the heuristic's result starts with it
        layouts = self._left, self._right, self._product, self._product
        _call(
            "MatmulAlgoGetHeuristic",
            handle(),
            self._operation,
            *layouts,
            preference,
            1,
            self._algorithm,
            byref(found),
        )
        if not found.value:
            raise Unsupported

    def run(self, left: Buffer, right: Buffer, product: Buffer) -> None:
        target = c_void_p(product.pointer), self._product
        _call(
            "Matmul",
            handle(),
            self._operation,
            byref(self._one),
            c_void_p(left.pointer),
            self._left,
            c_void_p(right.pointer),
            self._right,
            byref(self._zero),
            *target,
            *target,
            self._algorithm,
            c_void_p(self._workspace.pointer),
            c_size_t(self._workspace.size),
            None,
        )
