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


def make_folder(path: "str | os.PathLike[str]", mode: int = 0o755) -> None:
    """With its missing parents. Each new one gets `mode`, whatever the umask."""
    if not os.path.isdir(path):
        make_folder(os.path.dirname(os.path.abspath(path)), mode)
        try:
            os.mkdir(path, mode)
        except FileExistsError:  # another process was quicker
            return
        os.chmod(path, mode)


def write_atomically(
    path: "str | os.PathLike[str]", content: str | bytes, *, mode: int = 0o644, durable: bool = False
) -> None:
    """Readers see the old file or the new one, and a full disk leaves the old one.

    The umask can narrow `mode`, but not widen it. A `durable` file survives a power cut.
    """
    partial = f"{path}.{os.getpid()}.partial"
    try:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
        with open(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(descriptor)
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
