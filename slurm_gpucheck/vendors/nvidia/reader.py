"""Starting NVML in a child, which names each call before it makes it.

A hook imports this before all else, so it imports next to nothing.
"""

import os
import sys

from slurm_gpucheck.system.child import Child, Send

TYPE_CHECKING = False  # spares the import of typing
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

SYSTEM = -1  # in place of a GPU's number
_NO_LIBRARY = 12


def start(inventory: bool = False) -> Child:
    """Its messages are (GPU number, the call about to be made or None, fields read)."""
    return Child(lambda send: _read_system(send, inventory=inventory))


def start_for_prolog(skimmed: "Collection[str]") -> Child:
    """The GPUs at the `skimmed` addresses get only the quick calls."""
    return Child(lambda send: _read_system(send, is_prolog=True, skimmed=skimmed))


def _read_system(
    send: Send, *, inventory: bool = False, is_prolog: bool = False, skimmed: "Collection[str]" = ()
) -> None:
    os.setsid()  # Slurm kills a hook's process group, and a slow start must be left to finish
    from slurm_gpucheck.vendors.nvidia.gpu_reader import GpuReader

    pynvml = _import_pynvml()

    def ask(call: str) -> "Any":
        send((SYSTEM, call, {}))
        return getattr(pynvml, call)()

    try:
        ask("nvmlInit")
        count = ask("nvmlDeviceGetCount")
    except pynvml.NVMLError as error:
        from slurm_gpucheck.vendors.nvidia import libraries

        damage = libraries.damage("libnvidia-ml.so.1") if error.value == _NO_LIBRARY else None
        send((SYSTEM, None, {"init_error": error.value, "fault_detail": damage or ""}))
        return
    send((SYSTEM, None, {"gpu_count": count}))
    for number in range(count):
        GpuReader(pynvml, send, number, spares_cool_gpus=is_prolog).read(inventory, skimmed)
    if inventory:
        send((SYSTEM, None, {"cuda": ask("nvmlSystemGetCudaDriverVersion")}))


def _import_pynvml() -> "Any":
    """pynvml imports ctypes.util for a function that it does not call, and that is half of its import time.

    So a stand-in takes that module's place meanwhile. It loads the real one if the function is ever called.
    """

    def find_library(name: str) -> str | None:
        if sys.modules.get("ctypes.util") is stand_in:
            del sys.modules["ctypes.util"]
        from ctypes import util

        return util.find_library(name)

    stand_in = type(sys)("ctypes.util")
    vars(stand_in)["find_library"] = find_library
    sys.modules.setdefault("ctypes.util", stand_in)
    import pynvml

    return pynvml
