"""Starting NVML in a child, which names each call before it makes it.

A hook imports this before all else, so it imports next to nothing.
"""

import os
from collections.abc import Set

from slurm_gpucheck.system.child import Child, Send

TYPE_CHECKING = False  # spares the import of typing
if TYPE_CHECKING:
    from typing import Any

SYSTEM = -1  # in place of a GPU's number
_NO_LIBRARY = 12


def start(inventory: bool = False) -> Child:
    """Its messages are (GPU number, the call about to be made or None, fields read)."""
    return Child(lambda send: _read_system(send, inventory=inventory))


def start_for_prolog(skimmed: Set[str], started: float) -> Child:
    """The GPUs at the `skimmed` addresses may get only the quick calls. `started` is when the hook did."""

    def read(send: Send, skimmed: Set[str]) -> None:
        _read_system(send, is_prolog=True, skimmed=skimmed)

    def read_or_share(send: Send) -> None:
        from slurm_gpucheck.vendors import shared_reading

        shared_reading.read_or_share(read, send, skimmed, started, sign_of_life=(SYSTEM, None, {}))

    return Child(read_or_share)


def _read_system(
    send: Send, *, inventory: bool = False, is_prolog: bool = False, skimmed: Set[str] = frozenset()
) -> None:
    os.setsid()  # Slurm kills a hook's process group, and a slow start must be left to finish
    from slurm_gpucheck.vendors.nvidia import quick_import
    from slurm_gpucheck.vendors.nvidia.gpu_reader import GpuReader

    pynvml = quick_import.pynvml()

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
