"""Compiling the kernels for a node's GPUs, and keeping the result. Only workers import this."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from slurm_gpucheck.system import files
from slurm_gpucheck.system.locations import state_dir

SOURCES = Path(__file__).with_name("kernels")
UNIT_MODULES = ("arithmetic", "movement", "tensor", "training")
MODULES = ("memory", "matrices", *UNIT_MODULES)  # in the order in which they are needed
Image = Future[bytes]
_HOPPER = 90
_CHECKSUM_BYTES = 32
_BACKGROUND = ThreadPoolExecutor(2)


class CompilerError(Exception):
    pass


@cache
def image(module: str, architecture: int, cuda: int, planted: bool) -> Image:
    """The code of kernels/MODULE.cu. With `planted`, its kernels can be given faults.

    `cuda` is the version in use, as an older driver cannot load what a newer CUDA has compiled.
    """
    suffix = "-planted" if planted else ""
    path = Path(state_dir(), "kernels", f"{module}-sm{architecture}-cuda{cuda}{suffix}")
    if code := _kept(path):
        ready: Image = Future()
        ready.set_result(code)
        return ready
    _known_architectures()  # loads the compiler now: from another thread, that would disturb a test's timing
    return _BACKGROUND.submit(lambda: _keep(path, compiled(module, architecture, planted)))


def _kept(path: Path) -> bytes | None:
    """A file's checksum covers the sources too, so a damaged file and an old one are both made again."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(code) else None


def _keep(path: Path, code: bytes) -> bytes:
    with suppress(OSError):  # only root may write there
        files.make_folder(path.parent)
        files.write_atomically(path, _checksum(code) + code)
    return code


def _known_architectures() -> tuple[int, ...]:
    from cupy_backends.cuda.libs import nvrtc

    return tuple(nvrtc.getSupportedArchs())


def _checksum(code: bytes) -> bytes:
    sources = b"".join(path.read_bytes() for path in sorted(SOURCES.iterdir()))
    return hashlib.sha256(sources + code).digest()


def compiled(module: str, architecture: int, planted: bool = False) -> bytes:
    """Machine code; or PTX, which the driver finishes, for a GPU that is newer than the compiler."""
    from cupy_backends.cuda.libs import nvrtc

    known = _known_architectures()
    is_known = architecture in known
    if architecture == _HOPPER:
        target = "sm_90a"  # only this target has wgmma
    elif is_known:
        target = f"sm_{architecture}"
    else:
        target = f"compute_{min(architecture, max(known))}"
    options = [f"--gpu-architecture={target}", "--std=c++17", f"--include-path={SOURCES}"]
    if planted:
        options.append("--define-macro=PLANTED")
    program = nvrtc.createProgram(f'#include "{module}.cu"', "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
    except nvrtc.NVRTCError as error:
        raise CompilerError(f"{module}.cu does not compile: {nvrtc.getProgramLog(program)}") from error
    code = nvrtc.getCUBIN(program) if is_known else nvrtc.getPTX(program)
    return bytes(code) + b"\0"  # CuPy cuts the last byte off both
