"""Asking CUDA's and NCCL's libraries for their versions. It runs as a child, since loading one can crash."""

import ctypes
import glob
import json
import os
import sys
from contextlib import suppress
from ctypes import byref, c_int
from typing import NamedTuple

_SYSTEM_FOLDERS = (
    "/usr/local/cuda/lib64",
    "/usr/lib/*-linux-gnu",
    "/usr/lib64",
    "/opt/amazon/ofi-nccl/lib*",
    "/usr/local/gib/lib64",
)
# From CUdevice_attribute in cuda.h.
_SM_COUNT = 16
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_DRIVER_LIBRARY = "libcuda.so.1"


class CudaDevice(NamedTuple):
    name: str
    capability: str
    sms: int
    memory_mib: int


class Libraries(NamedTuple):
    """CUDA gives a version as a number, such as 12040 for 12.4. 0 or empty: not found."""

    driver: int = 0
    runtime: int = 0
    nccl: str = ""
    nccl_plugin: str = ""
    devices: tuple[CudaDevice, ...] = ()
    cuda_problem: str = ""  # why the devices could not be listed

    @classmethod
    def parse(cls, line: str) -> "Libraries":
        """From the last line that this module prints as a program."""
        fields = json.loads(line)
        fields["devices"] = tuple(CudaDevice(*device) for device in fields["devices"])
        return cls(**fields)


class _CudaError(Exception):
    pass


def _find(pattern: str) -> str | None:
    """The library that a job would get, or else one from this Python's packages."""
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *_SYSTEM_FOLDERS]
    folders += [f"{glob.escape(folder)}/nvidia/*/lib" for folder in sys.path]
    for folder in folders:
        if found := glob.glob(f"{folder}/{pattern}"):
            return max(found)
    return None


def _number(library: str | None, function: str) -> int:
    """What a function of the form `f(int *)` gives. 0 if the library or the function is missing."""
    value = c_int()
    with suppress(OSError, AttributeError):
        if library:
            getattr(ctypes.CDLL(library), function)(byref(value))
    return value.value


def _nccl_version() -> str:
    code = _number(_find("libnccl.so*"), "ncclGetVersion")
    return f"{code // 10000}.{code // 100 % 100}.{code % 100}" if code else ""


def _nccl_plugin() -> str:
    """Its file's name, and the newest version of NCCL's interface that it offers."""
    path = _find("libnccl-net*.so")
    if not path:
        return ""
    name = os.path.basename(os.path.realpath(path))
    try:
        library = ctypes.CDLL(path, os.RTLD_LAZY)
    except OSError:
        return f"{name}, which does not load"
    versions = [version for version in range(1, 32) if hasattr(library, f"ncclNetPlugin_v{version}")]
    return f"{name} v{max(versions)}" if versions else name


def _devices() -> tuple[CudaDevice, ...]:
    try:
        cuda = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError as error:
        raise _CudaError(f"the CUDA driver's library does not load: {error}") from None
    if code := cuda.cuInit(0):
        name = ctypes.c_char_p()
        cuda.cuGetErrorName(code, byref(name))
        raise _CudaError(f"CUDA does not start: {(name.value or b'error').decode()} ({code})")
    return tuple(_device(cuda, ordinal) for ordinal in range(_number(_DRIVER_LIBRARY, "cuDeviceGetCount")))


def _device(cuda: ctypes.CDLL, ordinal: int) -> CudaDevice:
    def attribute(which: int) -> int:
        value = c_int()
        cuda.cuDeviceGetAttribute(byref(value), which, ordinal)
        return value.value

    name, memory = ctypes.create_string_buffer(100), ctypes.c_size_t()
    cuda.cuDeviceGetName(name, len(name), ordinal)
    cuda.cuDeviceTotalMem_v2(byref(memory), ordinal)
    capability = f"{attribute(_CAPABILITY_MAJOR)}.{attribute(_CAPABILITY_MINOR)}"
    return CudaDevice(name.value.decode(), capability, attribute(_SM_COUNT), memory.value >> 20)


def _read(start_cuda: bool) -> Libraries:
    found = Libraries(
        driver=_number(_DRIVER_LIBRARY, "cuDriverGetVersion"),
        runtime=_number(_find("libcudart.so*"), "cudaRuntimeGetVersion"),
        nccl=_nccl_version(),
        nccl_plugin=_nccl_plugin(),
    )
    if not start_cuda:
        return found
    try:
        return found._replace(devices=_devices())
    except _CudaError as error:
        return found._replace(cuda_problem=str(error))


if __name__ == "__main__":
    # On a line of its own, since a library may have printed half of one.
    print("\n" + json.dumps(_read(start_cuda="--devices" in sys.argv)._asdict()))
