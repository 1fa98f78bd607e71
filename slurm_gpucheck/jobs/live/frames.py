"""What a Python stack says about a rank. Frames are innermost first, as "load_batch (train.py:31)"."""

import re
from functools import lru_cache
from typing import NamedTuple

Frames = tuple[str, ...]
_FRAME = re.compile(r"(.*) \((.*):(\d+)\)")
_COLLECTIVE = re.compile(
    r"torch/distributed/|deepspeed/comm/|horovod/|mpi4py/|jax/experimental/multihost|torch/cuda/__init__"
)
_STARTING = re.compile(
    r"init_process_group|_new_process_group_helper|rendezvous|_store_based_barrier|jax/_src/distributed"
)
# torch.compile leaves frames of _dynamo and _inductor under compiled code too, so only its compiler counts.
_COMPILING = re.compile(
    r"torch/_dynamo/convert_frame|torch/_inductor/(compile_fx|codecache|async_compile)|cpp_extension"
    r"|triton/(compiler|runtime/autotuner)|jax/_src/compiler|numba/core/compiler|torch/utils/file_baton"
)
# torch/utils/checkpoint.py recomputes activations, and saves nothing.
_SAVING = re.compile(
    r"torch/serialization|torch/distributed/checkpoint/|safetensors/|orbax/"
    r"|^[\w.]*(save|write|load)_?(checkpoint|ckpt)|^[\w.]*(save|from)_pretrained",
    re.MULTILINE,
)
_LOADING = re.compile(r"torch/utils/data/")
_LOCAL_WAIT = re.compile(r"\(python[\d.]+t?/(threading|queue|concurrent/|multiprocessing/)")
_PLUMBING = ("wrapper", "inner", "_fn", "decorate_context", "_call_impl", "_wrapped_call_impl")


class Reading(NamedTuple):
    place: str = ""  # the job's own innermost line, and the library function that it calls
    in_collective: bool = False
    in_backward: bool = False  # where DistributedDataParallel waits for its collectives
    starts: bool = False
    imports: bool = False
    compiles: bool = False
    saves: bool = False
    loads_data: bool = False
    waits_locally: bool = False  # for its data loader, or for a thread or a process of its own


@lru_cache(maxsize=4096)
def read(frames: Frames) -> Reading:
    if not frames:
        return Reading()
    text = "\n".join(frames)
    return Reading(
        place=_place(frames),
        in_collective=bool(_COLLECTIVE.search(frames[0])),
        in_backward="(torch/autograd/" in frames[0],
        starts=bool(_STARTING.search(text)),
        # A job may do all its work in a module that it imports, so its own code does not count.
        imports="<frozen importlib" in text and _is_library(frames[0]),
        compiles=bool(_COMPILING.search(text)),
        saves=bool(_SAVING.search(text)),
        loads_data=bool(_LOADING.search(text)),
        waits_locally=bool(_LOADING.search(text) or _LOCAL_WAIT.search(frames[0])),
    )


def _is_library(frame: str) -> bool:
    file = frame.rpartition(" (")[2]
    return "/" in file or file.startswith("<frozen")


def _place(frames: Frames) -> str:
    called = ""
    for frame in frames:
        parts = _FRAME.fullmatch(frame)
        if parts is None:
            break
        function, file, line = parts.groups()
        if _is_library(frame):
            if function.rpartition(".")[2] not in _PLUMBING:
                called = f", calling {function}"
            continue
        inside = "" if function == "<module>" else f" in {function}"
        return f"{file}:{line}{inside}{called}"
    return frames[0]
