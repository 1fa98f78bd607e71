"""What a worker can be asked to do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Generic

from slurm_gpucheck.remote.task import R

if TYPE_CHECKING:
    from slurm_gpucheck.deep.gpu.device import Device
    from slurm_gpucheck.deep.gpu.torch_device import TorchDevice


class GpuTest(ABC, Generic[R]):
    """Subclass it as a frozen dataclass. Only these methods, in the worker, may import CuPy or PyTorch."""

    name: ClassVar[str]

    @abstractmethod
    def run(self, gpus: "Sequence[Device]") -> R:
        """Through CuPy."""

    @abstractmethod
    def run_with_torch(self, gpus: "Sequence[TorchDevice]") -> R: ...
