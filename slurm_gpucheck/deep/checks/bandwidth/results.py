"""What `bandwidth` measures. Speeds are in GB/s, and `wrong` counts words."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_gpucheck.deep.gpu.sampler import Readings


class MemoryCopies(NamedTuple):
    gbytes: float  # read plus written
    wrong: int
    examples: Sequence[str]
    seconds: float = 0.0  # for which the GPU copied


class HostCopies(NamedTuple):
    to_host: float
    from_host: float
    wrong: int
    examples: Sequence[str]
    load: Readings
    near: bool = True  # the host's memory was known to be on the GPU's NUMA node
    seconds: float = 0.0


class PeerCopy(NamedTuple):
    source: int  # GPU numbers
    target: int
    gbytes: float
    wrong: int = 0
    examples: Sequence[str] = ()
