"""SIMULATED_CUDA_BAD_SM is `UUID KERNEL [SEED]`: SM 1 of that GPU errs in that kernel, on that data."""

import ctypes
import os

from cupy_backends.cuda.api.simulated_runtime import CLOCK, LIBRARY, VISIBLE, runtime

_ARGUMENT_COUNTS = {"march": 7, "fill": 5, "compare": 5, "digest": 3}
_OF_A_UNIT = 8


class CUDADriverError(RuntimeError):
    pass


def moduleLoadData(image):
    assert image.startswith(b"#include"), "the image is damaged"
    return image


def moduleGetFunction(module, name):
    return name


def funcSetAttribute(name, attribute, value):
    pass


def launchKernel(name, blocks, _y, _z, threads, _ty, _tz, shared_bytes, stream, parameters, extra):
    runtime.misbehave(name)
    pointers = (ctypes.c_void_p * _ARGUMENT_COUNTS.get(name, _OF_A_UNIT)).from_address(parameters)
    values = (ctypes.c_uint64 * _OF_A_UNIT)(*(ctypes.c_uint64.from_address(at).value for at in pointers))
    if name in _ARGUMENT_COUNTS:
        LIBRARY.launch(getattr(LIBRARY, name), blocks, values)
    else:
        values[2] = 1  # one round, as a CPU is slow
        LIBRARY.launch_in_step(getattr(LIBRARY, name), blocks, values, _bad_sm(name, values[1]))
        CLOCK.value += 0.003
    if name == "march":
        CLOCK.value += 16 * values[1] * bin(values[5] & 3).count("1") / 3000e9


def _bad_sm(kernel, seed):
    fault = os.environ.get("SIMULATED_CUDA_BAD_SM", "").split()
    return 1 if fault and fault == [VISIBLE[runtime.current], kernel, str(seed)][: len(fault)] else -1
