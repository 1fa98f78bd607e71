"""Telling a driver library that is broken from one that is only off this process's search path."""

import ctypes
import os

_USUAL_FOLDERS = ("/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib")


def damage(name: str) -> str | None:
    """Why the library, which is there, cannot be loaded. None if it loads, or if it is not found."""
    try:
        ctypes.CDLL(name)
    except OSError as error:
        is_missing = str(error).startswith(f"{name}: cannot open shared object file")
        if not is_missing and "wrong ELF class" not in str(error):  # that is a 32-bit copy
            return f"{name} cannot be loaded: {error}"
        for folder in (*os.environ.get("LD_LIBRARY_PATH", "").split(":"), *_USUAL_FOLDERS):
            if os.path.islink(f"{folder}/{name}") and not os.path.exists(f"{folder}/{name}"):
                return f"{folder}/{name} links to a file that is gone"
    return None
