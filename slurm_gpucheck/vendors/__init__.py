"""One folder for each maker of GPUs. Every folder here is loaded; docs/extending.md says what goes in one.

A hook imports this module first, so that the GPUs are being read while the rest still loads.
"""

import os
import sys
from collections.abc import Set
from types import ModuleType

from slurm_gpucheck.system.child import Child

Readers = dict[str, Child]  # by vendor


def names() -> list[str]:
    return sorted(
        name for name in os.listdir(__path__[0]) if os.path.exists(f"{__path__[0]}/{name}/reader.py")
    )


def start_readers(inventory: bool = False) -> Readers:
    """Each vendor's `reader.start`. An inventory also has versions and lifetime counts."""
    return {name: _reader_module(name).start(inventory) for name in names()}


def start_readers_for_prolog(skimmed: Set[str], started: float) -> Readers:
    """A vendor's optional `reader.start_for_prolog` may read less of the GPUs at the `skimmed` addresses.

    It may also use another prolog's reading that began after `started`, on the monotonic clock.
    """
    readers = {}
    for name in names():
        module = _reader_module(name)
        if hasattr(module, "start_for_prolog"):
            readers[name] = module.start_for_prolog(skimmed, started)
        else:
            readers[name] = module.start(False)
    return readers


def _reader_module(name: str) -> ModuleType:
    __import__(f"{__name__}.{name}.reader")
    return sys.modules[f"{__name__}.{name}.reader"]
