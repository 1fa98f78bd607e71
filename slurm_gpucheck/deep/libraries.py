"""Asking CUDA's and NCCL's libraries for their versions. It runs as a child, since loading one can crash."""

import ctypes
import glob
import json
import os
import sys
from contextlib import suppress
from ctypes import byref, c_int
from typing import Any

_SYSTEM = (
    "/usr/local/cuda/lib64",
    "/usr/lib/*-linux-gnu",
    "/usr/lib64",
    "/opt/amazon/ofi-nccl/lib*",
    "/usr/local/gib/lib64",
)
_CAPABILITY, _SM_COUNT = (75, 76), 16


def _find(pattern: str) -> str | None:
    """The one that a job would get, and failing that, one of this Python's packages."""
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *_SYSTEM]
    folders += [f"{glob.escape(folder)}/nvidia/*/lib" for folder in sys.path]
    return next((max(found) for folder in folders if (found := glob.glob(f"{folder}/{pattern}"))), None)


def _number(library: str | None, function: str) -> int:
    value = c_int()
    with suppress(OSError, AttributeError):
        if library:
            getattr(ctypes.CDLL(library), function)(byref(value))
    return value.value


def _plugin() -> str:
    if not (path := _find("libnccl-net*.so")):
        return ""
    name = os.path.basename(os.path.realpath(path))
    with suppress(OSError):
        library = ctypes.CDLL(path, os.RTLD_LAZY)
        return name + "".join(
            [f" v{n}" for n in range(1, 32) if hasattr(library, f"ncclNetPlugin_v{n}")][-1:]
        )
    return f"{name}, which does not load"


def _devices() -> dict[str, Any]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"problem": f"the CUDA driver's library does not load: {error}"}
    if code := cuda.cuInit(0):
        cuda.cuGetErrorName(code, byref(error_name := ctypes.c_char_p()))
        return {"problem": f"CUDA does not start: {(error_name.value or b'error').decode()} ({code})"}
    devices = []
    for device in range(_number("libcuda.so.1", "cuDeviceGetCount")):
        cuda.cuDeviceGetName(name := ctypes.create_string_buffer(100), 100, device)
        cuda.cuDeviceTotalMem_v2(byref(memory := ctypes.c_size_t()), device)
        major, minor, sms = values = c_int(), c_int(), c_int()
        for value, attribute in zip(values, (*_CAPABILITY, _SM_COUNT), strict=True):
            cuda.cuDeviceGetAttribute(byref(value), attribute, device)
        devices.append(
            {
                "name": name.value.decode(),
                "capability": f"{major.value}.{minor.value}",
                "sms": sms.value,
                "memory_mib": memory.value >> 20,
            }
        )
    return {"devices": devices}


if __name__ == "__main__":
    nccl = _number(_find("libnccl.so*"), "ncclGetVersion")
    versions = {
        "driver": _number("libcuda.so.1", "cuDriverGetVersion"),
        "runtime": _number(_find("libcudart.so*"), "cudaRuntimeGetVersion"),
        "nccl": nccl and f"{nccl // 10000}.{nccl // 100 % 100}.{nccl % 100}",
        "plugin": _plugin(),
    }
    print("\n" + json.dumps(versions | (_devices() if sys.argv[1:] else {})))
