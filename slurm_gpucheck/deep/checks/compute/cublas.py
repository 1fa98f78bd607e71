"""Matmuls through cuBLASLt, the one interface that has every precision."""

import ctypes
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

from slurm_gpucheck.deep.checks.compute.precisions import FLOAT64, Precision
from slurm_gpucheck.deep.gpu.device import Buffer

_TRANSPOSE_A, _MAX_WORKSPACE = 3, 1
_NOT_SUPPORTED = 15


class Unsupported(Exception):
    """This card or this library has no such matmul."""


class CublasError(Exception):
    pass


@cache
def _library() -> Any:
    return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        raise Unsupported if status == _NOT_SUPPORTED else CublasError(f"cublasLt{name} gave status {status}")


def _create(name: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    _call(f"{name}Create", byref(made), *arguments)
    return made


class Matmul:
    """The transpose of `a` times `b`. Each holds `side` runs of `depth` numbers, which fp8 requires."""

    def __init__(
        self, precision: Precision, side: int, depth: int, a: Buffer, b: Buffer, workspace: Buffer
    ) -> None:
        wide = precision.output is FLOAT64
        scalar: type[c_double | c_float] = c_double if wide else c_float
        self._one, self._zero = scalar(1), scalar(0)
        self._handle, self._operation = _create(""), _create("MatmulDesc", precision.compute, int(wide))
        _call("MatmulDescSetAttribute", self._operation, _TRANSPOSE_A, byref(c_int(1)), c_size_t(4))
        self._inputs, self._outputs = (
            _create("MatrixLayout", number.code, c_uint64(rows), c_uint64(side), c_int64(rows))
            for number, rows in ((precision.input, depth), (precision.output, side))
        )
        self._a, self._b, self._workspace = a, b, workspace
        preference, found = _create("MatmulPreference"), c_int()
        room = c_uint64(workspace.size)
        _call("MatmulPreferenceSetAttribute", preference, _MAX_WORKSPACE, byref(room), c_size_t(8))
        self._algorithm = (c_uint64 * 16)()  # the heuristic's result starts with it
        _call(
            "MatmulAlgoGetHeuristic",
            self._handle,
            self._operation,
            self._inputs,
            self._inputs,
            self._outputs,
            self._outputs,
            preference,
            1,
            self._algorithm,
            byref(found),
        )
        if not found.value:
            raise Unsupported

    def into(self, product: Buffer) -> None:
        target = c_void_p(product.pointer), self._outputs
        _call(
            "Matmul",
            self._handle,
            self._operation,
            byref(self._one),
            c_void_p(self._a.pointer),
            self._inputs,
            c_void_p(self._b.pointer),
            self._inputs,
            byref(self._zero),
            *target,
            *target,
            self._algorithm,
            c_void_p(self._workspace.pointer),
            c_size_t(self._workspace.size),
            None,
        )
