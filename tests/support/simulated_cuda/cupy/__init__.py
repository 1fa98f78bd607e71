"""A simulated CuPy: only what the product calls. Device memory is host memory, and time is made up."""

import ctypes

from cupy.cuda import CLOCK, LIBRARY, runtime


class RawModule:
    def __init__(self, code):
        pass

    def get_function(self, name):
        def kernel(blocks, threads, arguments):
            runtime.misbehave(name)
            values = (ctypes.c_uint64 * 7)(*map(int, arguments))
            LIBRARY.launch(getattr(LIBRARY, name), *blocks, *threads, values)
            if name == "march":
                CLOCK.value += 16 * values[1] * bin(values[5] & 3).count("1") / 3000e9

        return kernel
