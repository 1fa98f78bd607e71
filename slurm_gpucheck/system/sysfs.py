"""Small kernel files. Any of them may be absent, refuse to be read, or say "N/A"."""

import os


def text(path: str, limit: int = 4096) -> str | None:
    try:
        file = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        return os.read(file, limit).decode(errors="replace").strip()
    except OSError:
        return None
    finally:
        os.close(file)


def number(path: str) -> int | None:
    value = text(path)
    return int(value) if value and value.isdecimal() else None


def leading_number(path: str) -> float | None:
    """The figure in `400 Gb/sec (4X NDR)` or `2.5 GT/s`."""
    word = (text(path) or "").partition(" ")[0]
    return float(word) if word.replace(".", "", 1).isdecimal() else None


def names(folder: str) -> list[str]:
    """Shorter names first, so that mlx5_2 comes before mlx5_10."""
    try:
        return sorted(os.listdir(folder), key=lambda name: (len(name), name))
    except OSError:
        return []


def link_name(path: str) -> str | None:
    try:
        return os.path.basename(os.readlink(path))
    except OSError:
        return None
