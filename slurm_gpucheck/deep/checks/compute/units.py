"""The units of an SM that `compute` tests. Each has a kernel of that name in deep/gpu/kernels."""

from typing import NamedTuple


class Unit(NamedTuple):
    name: str
    module: str
    rounds: int  # in a case, which then takes about 3 ms on an H100
    result_bits: int = 32

    @property
    def kernel(self) -> str:
        return f"{self.module}.{self.name}"


UNITS = (
    Unit("integer", "arithmetic", 20_000),
    Unit("divide", "arithmetic", 4_000),
    Unit("fp32", "arithmetic", 6_000),
    Unit("fp64", "arithmetic", 6_000, result_bits=64),
    Unit("half", "arithmetic", 16_000),
    Unit("special", "arithmetic", 12_000),
    Unit("convert", "arithmetic", 12_000),
    Unit("shuffle", "movement", 16_000),
    Unit("shared", "movement", 400),
    Unit("l2", "movement", 75),
    Unit("registers", "movement", 250),
    Unit("atomics", "movement", 2_000),
    Unit("scatter", "movement", 600),
    Unit("tensor_bf16", "tensor", 3_000),
    Unit("tensor_fp16", "tensor", 3_000),
    Unit("tensor_tf32", "tensor", 3_000),
    Unit("tensor_int8", "tensor", 6_000),
    Unit("tensor_e4m3", "tensor", 3_000),
    Unit("tensor_e5m2", "tensor", 3_000),
    Unit("tensor_fp64", "tensor", 8_000, result_bits=64),
    Unit("norms", "training", 5_000),
    Unit("softmax", "training", 6_000),
    Unit("attention", "training", 2_000),
)
