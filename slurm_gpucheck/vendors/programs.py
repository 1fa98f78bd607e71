"""What a program on this node needs in order to use its GPUs, whoever made them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Protocol, cast

from slurm_gpucheck.model.gpu_part import Part
from slurm_gpucheck.model.load_reading import LoadReading
from slurm_gpucheck.model.snapshot import Gpu, Snapshot
from slurm_gpucheck.model.toolkit import Toolkit
from slurm_gpucheck.vendors import registry


class Programs(Protocol):
    """A vendor's `programs.py`. The functions below say what each part does."""

    TOOLKIT: Toolkit
    VARIABLES: tuple[str, ...]

    def environment_for(self, uuids: Sequence[str]) -> dict[str, str]: ...

    def parts_of(self, gpu: Gpu, environ: Mapping[str, str]) -> list[Part]: ...

    def visible(self, uuids: Sequence[str], environ: Mapping[str, str]) -> list[int] | None: ...

    def all_addresses(self) -> list[str]: ...

    def load_reader(self) -> Callable[[], LoadReading]: ...


def toolkit() -> Toolkit:
    return _of_this_node().TOOLKIT


def parts_of(gpu: Gpu, environ: Mapping[str, str]) -> list[Part]:
    """Those that this process can see. A whole GPU has none. Raises GpucheckError."""
    return _of_this_node().parts_of(gpu, environ)


def environment_for(uuids: Sequence[str]) -> dict[str, str]:
    """Added to a program's environment, it shows the program only these GPUs, in this order."""
    return _of_this_node().environment_for(uuids)


def visible(uuids: Sequence[str], environ: Mapping[str, str]) -> list[int] | None:
    """The places in `uuids` of the GPUs that an environment leaves, in its order. None if it chooses none.

    `uuids` are of all GPUs that this process's cgroup lets it see, in PCI order.
    """
    return _of_this_node().visible(uuids, environ)


def visible_gpus(node: Snapshot, environ: Mapping[str, str]) -> tuple[Gpu, ...] | None:
    """As `visible`, for a node that has just been read."""
    gpus = sorted(node.gpus, key=lambda gpu: gpu.address)
    places = visible([gpu.uuid or "" for gpu in gpus], environ)
    return None if places is None else tuple(gpus[place] for place in places)


def variables() -> tuple[str, ...]:
    """Those that choose a program's GPUs, the main one first."""
    return _of_this_node().VARIABLES


def without_gpu_choice(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in variables()}


def all_addresses() -> list[str]:
    """Of the node's GPUs, in the order of their numbers. A job's cgroup hides none from this list."""
    return _of_this_node().all_addresses()


def chooses_by_name(environ: Mapping[str, str]) -> bool:
    """Whether an environment chooses GPUs, and gives each by a name and not by a number."""
    values = [environ[name] for name in _of_this_node().VARIABLES if name in environ]
    entries = [entry.strip() for value in values for entry in value.split(",")]
    return bool(entries) and all(entry and not entry.isdecimal() for entry in entries)


def load_reader() -> Callable[[], LoadReading]:
    """For a process that `environment_for` has given one GPU. Each call of the result reads that GPU."""
    return _of_this_node().load_reader()


@cache
def _of_this_node() -> Programs:
    return cast(Programs, registry.module_of(registry.vendor_of_this_node(), "programs"))
