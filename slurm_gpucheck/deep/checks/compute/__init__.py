"""`compute`: checked matmuls, and the same work in each unit of every SM."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from slurm_gpucheck.config.schema import setting
from slurm_gpucheck.deep.checks.compute import wrong_results
from slurm_gpucheck.deep.checks.compute.judge import judge
from slurm_gpucheck.deep.checks.compute.kept import Record
from slurm_gpucheck.deep.checks.compute.results import Case, ComputeResult
from slurm_gpucheck.deep.checks.memory import soak_seconds
from slurm_gpucheck.deep.gpu import pool
from slurm_gpucheck.deep.gpu.work import GpuTest
from slurm_gpucheck.deep.needs import GPU_LIBRARY
from slurm_gpucheck.deep.node_under_test import NodeUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.result import DeepResult
from slurm_gpucheck.model.text import counted

if TYPE_CHECKING:
    from slurm_gpucheck.deep.gpu.device import Device
    from slurm_gpucheck.deep.gpu.torch_device import TorchDevice


@dataclass(frozen=True)
class ComputeTest(GpuTest[ComputeResult]):
    name = "compute"

    seconds: float
    seed: int  # shared by the GPUs that vote
    kept: Sequence[Case]  # that one of the node's GPUs once got wrong; the others' results judge its own

    def run(self, gpus: "Sequence[Device]") -> ComputeResult:
        from slurm_gpucheck.deep.checks.compute import on_gpu

        return on_gpu.test(gpus[0], self.seconds, self.seed, self.kept)

    def run_with_torch(self, gpus: "Sequence[TorchDevice]") -> ComputeResult:
        from slurm_gpucheck.deep.checks.compute import with_torch

        return with_torch.test(gpus[0], self.seconds, self.seed, self.kept)


@deep_check(
    "compute",
    scope=Scope.NODE,
    needs=[GPU_LIBRARY],
    seconds=pool.time_limit,
    default=True,
    order=30,
    aliases=["gpu"],
    shows_faults=["wrong-product", "bad-sm", "bad-units", "slow"],
    judged_by=["deep.peer_percent"],
)
def compute(
    node: NodeUnderTest,
    *,
    seed: int = setting(0, "Runs with the same seed use the same data. 0 draws a new one for each run."),
) -> DeepResult:
    """Checked matmuls in each precision, and the same work in each unit of every SM."""
    seconds = node.load_seconds - soak_seconds(node)
    node.progress(f"compute, {seconds:g} s, on {counted(len(node.gpus), 'GPU')}")
    record = Record(node.gpus)
    results = node.workers.run(ComputeTest(seconds, seed or random.randrange(1, 2**32), record.cases))
    # `bandwidth` loads the PCIe link itself, so it is the better judge of it.
    generation = None if "bandwidth" in node.checks else node.profile.pcie_generation
    judged = judge(results, node.speeds, generation, node.snapshot.driver.cuda)
    notes = record.reminders(results.finished)
    if not node.planted:
        notes += record.keep(wrong_results.find(results.finished))
    return judged._replace(findings=[*judged.findings, *notes])
