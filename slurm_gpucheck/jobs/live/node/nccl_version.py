"""Which NCCL a rank has loaded, learned from its files and without a word to NCCL."""

import os
import re
from collections.abc import Iterable

from slurm_gpucheck.system import sysfs

UNKNOWN = "unknown"
_LIBRARY = re.compile(r"/libnccl\.so[\d.]*$")
_IN_FILE_NAME = re.compile(r"libnccl\.so\.(\d+\.\d+\.\d+)$")
_IN_WHEEL_NAME = re.compile(r"nvidia_nccl_cu\d+-(\d+\.\d+\.\d+).*\.dist-info")


def nccl_version(pid: int, mapped_files: Iterable[str]) -> str:
    """Empty if the rank has no NCCL. The packages of distributions and conda name the version in the file."""
    library = next(filter(_LIBRARY.search, mapped_files), None)
    if library is None:
        return ""
    if named := _IN_FILE_NAME.search(library):
        return named[1]
    # A wheel has it at site-packages/nvidia/nccl/lib. The rank may see a container's files.
    packages = os.path.normpath(f"{library}/../../../..")
    wheels = map(_IN_WHEEL_NAME.fullmatch, sysfs.names(f"/proc/{pid}/root{packages}"))
    versions = {wheel[1] for wheel in wheels if wheel}
    return versions.pop() if len(versions) == 1 else UNKNOWN
