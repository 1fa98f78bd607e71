"""Simulated GPUs under the real PyTorch: their tensors are on the CPU, and their time is made up.

SIMULATED_TORCH_TROUBLE is `NAME CALL HOW`. On the GPU of that name, or on `all`, that function of PyTorch
is `off-by-one` in one entry of every result, or raises an error with the words in HOW.
"""

import os
from types import SimpleNamespace

TOTAL_BYTES, FREE_BYTES = (
    1 << 20,
    200 << 20,
)  # the first sets the size of matrices, and the second of `memory`
OPERATIONS_A_SECOND, BYTES_A_SECOND = 600e12, 3000e9


def attach(torch):
    visible = (os.environ.get("ROCR_VISIBLE_DEVICES") or os.environ["CUDA_VISIBLE_DEVICES"]).split(",")
    name, troubled, how = os.environ.get("SIMULATED_TORCH_TROUBLE", "- - -").split(maxsplit=2)
    clock = SimpleNamespace(seconds=0.0)

    def on_cpu(value):
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def misbehave(result):
        if how != "off-by-one":
            raise RuntimeError(how)
        result.view(torch.int16)[0, 0] ^= 1

    class Redirect(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            call = function.__name__
            if call == "device":
                return function(*arguments)
            options = {key: on_cpu(value) for key, value in (options or {}).items() if key != "pin_memory"}
            result = function(*map(on_cpu, arguments), **options)
            if call in ("mm", "_int_mm"):
                clock.seconds += 2 * result.numel() * arguments[0].shape[1] / OPERATIONS_A_SECOND
            elif call in ("copy_", "bitwise_not_"):
                clock.seconds += 2 * result.nbytes / BYTES_A_SECOND
            if call == troubled and name in ("all", *visible):
                misbehave(result)
            return result

    class Event:
        def __init__(self, enable_timing):
            self.seconds = None

        def record(self):
            self.seconds = clock.seconds

        def synchronize(self):
            pass

        def elapsed_time(self, later):
            return 1000 * (later.seconds - self.seconds)

    generator = torch.Generator
    torch.Generator = lambda device=None: generator()
    torch.cuda.Event = Event
    torch.cuda.set_device = lambda number: visible[number]
    torch.cuda.get_device_properties = lambda number: SimpleNamespace(total_memory=TOTAL_BYTES)
    torch.cuda.get_device_capability = lambda number: (9, 0)
    torch.cuda.mem_get_info = lambda number: (FREE_BYTES, TOTAL_BYTES)
    torch.cuda.can_device_access_peer = lambda one, other: True
    Redirect().__enter__()
