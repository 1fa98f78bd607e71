"""Reading users' files, and writing ours whole or not at all."""

import os

from slurm_gpucheck.model.errors import GpucheckError

MIB = 1 << 20


def read_text(path: "str | os.PathLike[str]", limit: int, errors: str = "strict") -> str:
    """A UTF-8 file, with or without a BOM, with any line ending. Refused past `limit` characters."""
    try:
        with open(path, encoding="utf-8", errors=errors) as file:
            text = file.read(limit + 1)
    except UnicodeDecodeError as error:
        raise GpucheckError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except OSError as error:
        raise GpucheckError(f"{path}: {error.strerror}") from None
    if len(text) > limit:
        raise GpucheckError(f"{path}: larger than the limit of {limit / MIB:g} MiB")
    return text.removeprefix("\ufeff")


def write_atomically(path: "str | os.PathLike[str]", text: str) -> None:
    """Readers see the old file or the new one, and a full disk leaves the old one."""
    partial = f"{path}.{os.getpid()}.partial"
    try:
        with open(partial, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(partial, path)
    except OSError:
        if os.path.lexists(partial):
            os.unlink(partial)
        raise


def write_bytes(path: "str | os.PathLike[str]", data: bytes) -> None:
    """A file that a user asked for."""
    try:
        with open(path, "wb") as file:
            file.write(data)
    except OSError as error:
        raise GpucheckError(f"cannot write {path}: {error.strerror}") from None
