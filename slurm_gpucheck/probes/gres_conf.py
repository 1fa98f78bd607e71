"""Which device files Slurm counts as this node's GPUs, and in what order, from gres.conf."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system.files import MIB, read_text

_USUAL_FOLDERS = ("/etc/slurm", "/run/slurm/conf", "/etc/slurm-llnl", "/usr/local/etc", "/opt/slurm/etc")
_MAX_INCLUDE_DEPTH = 4


class GresGpus(NamedTuple):
    minors: tuple[int, ...] = ()  # the numbers of the listed files, in Slurm's order; empty if none is listed
    autodetect: bool = False  # Slurm then sorts the GPUs by PCI address


def find(slurm_conf: str) -> str | None:
    """The path of gres.conf, which lies beside slurm.conf. `slurm_conf` is the site's setting, or empty."""
    named = os.environ.get("SLURM_CONF") or slurm_conf
    folders = (os.path.dirname(named),) if named else _USUAL_FOLDERS
    return next(filter(os.path.exists, (f"{folder}/gres.conf" for folder in folders)), None)


def read(path: str, node: str) -> GresGpus:
    """Raises GpucheckError for a file that cannot be read or understood."""
    lines = [line for line in _lines(path) if "nodename" not in line or node in _expand(line["nodename"])]
    # A node's own AutoDetect line beats the cluster's.
    lines.sort(key=lambda line: "nodename" in line)
    methods = [line["autodetect"] for line in lines if "autodetect" in line]
    gpus = [line for line in lines if line.get("name", "").lower() == "gpu" and "file" in line]
    minors = sorted(_number_of(file) for line in gpus for file in _expand(line["file"]))
    # In its own list of links, a GPU has -1 at its index.
    links = [line.get("links", "").split(",") for line in gpus]
    if len(links) == len(minors) and all("-1" in row for row in links):
        places = {_number_of(line["file"]): row.index("-1") for line, row in zip(gpus, links, strict=True)}
        minors.sort(key=lambda minor: places[minor])
    return GresGpus(tuple(minors), bool(methods) and methods[-1].lower() != "off")


def _lines(path: str, depth: int = 0) -> Iterator[dict[str, str]]:
    """Each line's pairs, with keys in lower case."""
    for line in read_text(path, MIB, "replace").replace("\\\n", "").splitlines():
        words = line.partition("#")[0].split()
        if len(words) == 2 and words[0].lower() == "include" and depth < _MAX_INCLUDE_DEPTH:
            yield from _lines(os.path.join(os.path.dirname(path), words[1]), depth + 1)
        elif words:
            pairs = (word.partition("=") for word in words)
            yield {key.lower(): value.strip('"') for key, _, value in pairs}


def _expand(names: str) -> list[str]:
    if "[" not in names:
        return names.split(",")
    from slurm_gpucheck.system.hostlist import expand  # slow to import

    # Only the last part of a path is a host list.
    return expand(",".join(name.rpartition("/")[2] for name in names.split(",")))


def _number_of(file: str) -> int:
    digits = file[len(file.rstrip("0123456789")) :]
    if not digits:
        raise GpucheckError(f"gres.conf names {file}, which is no numbered device file")
    return int(digits)
