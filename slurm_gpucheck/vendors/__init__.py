"""One folder for each maker of GPUs. Every folder here is loaded; docs/extending.md says what goes in one.

A hook imports this module first, so that the GPUs are being read while the rest still loads.
"""

import os
import sys

from slurm_gpucheck.system.child import Child

Readers = dict[str, Child]  # by vendor


def names() -> list[str]:
    return sorted(
        name for name in os.listdir(__path__[0]) if os.path.exists(f"{__path__[0]}/{name}/reader.py")
    )


def start_readers(inventory: bool = False) -> Readers:
    """Each vendor's `reader.start`. An inventory also has versions and lifetime counts."""
    readers = {}
    for name in names():
        __import__(f"{__name__}.{name}.reader")
        readers[name] = sys.modules[f"{__name__}.{name}.reader"].start(inventory)
    return readers
