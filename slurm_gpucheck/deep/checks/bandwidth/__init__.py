"""`bandwidth`: verified copies within a GPU, to the host and back, and between GPUs."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from slurm_gpucheck.deep.checks.bandwidth.judge import Peers, judge
from slurm_gpucheck.deep.checks.bandwidth.results import HostCopies, MemoryCopies, PeerCopy
from slurm_gpucheck.deep.gpu import pool
from slurm_gpucheck.deep.gpu.gpu_part import GpuPart
from slurm_gpucheck.deep.gpu.work import GpuTest
from slurm_gpucheck.deep.needs import GPU_LIBRARY
from slurm_gpucheck.deep.node_under_test import NodeUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.result import DeepResult
from slurm_gpucheck.model.gpu_states import FabricState
from slurm_gpucheck.model.snapshot import Gpu, Snapshot

if TYPE_CHECKING:
    from slurm_gpucheck.deep.gpu.device import Device
    from slurm_gpucheck.deep.gpu.torch_device import TorchDevice


@dataclass(frozen=True)
class MemoryCopyTest(GpuTest[MemoryCopies]):
    name = "hbm"

    def run(self, gpus: "Sequence[Device]") -> MemoryCopies:
        from slurm_gpucheck.deep.checks.bandwidth import on_gpu

        return on_gpu.within(gpus[0])

    def run_with_torch(self, gpus: "Sequence[TorchDevice]") -> MemoryCopies:
        from slurm_gpucheck.deep.checks.bandwidth import with_torch

        return with_torch.within(gpus[0])


@dataclass(frozen=True)
class HostCopyTest(GpuTest[HostCopies]):
    name = "host"

    address: str

    def run(self, gpus: "Sequence[Device]") -> HostCopies:
        from slurm_gpucheck.deep.checks.bandwidth import on_gpu

        return on_gpu.with_host(gpus[0], self.address)

    def run_with_torch(self, gpus: "Sequence[TorchDevice]") -> HostCopies:
        from slurm_gpucheck.deep.checks.bandwidth import with_torch

        return with_torch.with_host(gpus[0], self.address)


@dataclass(frozen=True)
class PeerCopyTest(GpuTest[list[PeerCopy]]):
    name = "peers"

    numbers: tuple[int, ...]

    def run(self, gpus: "Sequence[Device]") -> list[PeerCopy]:
        from slurm_gpucheck.deep.checks.bandwidth import on_gpu

        return on_gpu.between(gpus, self.numbers)

    def run_with_torch(self, gpus: "Sequence[TorchDevice]") -> list[PeerCopy]:
        from slurm_gpucheck.deep.checks.bandwidth import with_torch

        return with_torch.between(gpus, self.numbers)


@deep_check(
    "bandwidth",
    scope=Scope.NODE,
    needs=[GPU_LIBRARY],
    seconds=pool.time_limit,
    default=True,
    order=40,
    aliases=["gpu"],
    shows_faults=["bad-copy", "slow"],
    judged_by=["deep.peer_percent"],
)
def bandwidth(node: NodeUnderTest) -> DeepResult:
    """Verified copies in a GPU, to the host and between GPUs."""
    within = node.workers.run(MemoryCopyTest())
    # In turn, as two GPUs often share one link to the host.
    with_host = node.workers.run_in_turn([HostCopyTest(gpu.address) for gpu in node.gpus])
    peers = _between(node, [gpu for gpu, _ in with_host.finished if not isinstance(gpu, GpuPart)])
    generation, cuda = node.profile.pcie_generation, node.snapshot.driver.cuda
    result = judge(within, with_host, peers, node.speeds, generation, cuda)
    return result._replace(raw={"pairs": [_as_json(copy) for copy in peers.copies]})


def _between(node: NodeUnderTest, gpus: Sequence[Gpu]) -> Peers:
    if len(gpus) < 2:
        return Peers()
    node.progress("copies between GPUs")
    node.workers.close()  # in exclusive-process mode, a GPU takes one process at a time
    with closing(node.start_workers([gpus])) as worker:
        results = worker.run(PeerCopyTest(tuple(gpu.number for gpu in gpus)))
    if results.stopped:
        return Peers(gpus, stop=results.stopped[0][1])
    on_switch = [gpu.number for gpu in gpus if _is_on_nvswitch(node.snapshot, gpu)]
    return Peers(gpus, results.finished[0][1], on_switch)


def _is_on_nvswitch(node: Snapshot, gpu: Gpu) -> bool:
    """From the B200 on, and in some virtual machines, the switches are not on the PCI bus."""
    has_switches = any(device.kind == "nvswitch" for device in node.pci)
    return any(gpu.nvlinks) and (has_switches or gpu.fabric_state == FabricState.COMPLETED)


def _as_json(copy: PeerCopy) -> dict[str, object]:
    fields = copy._asdict()
    return {"from": fields.pop("source"), "to": fields.pop("target"), **fields}
