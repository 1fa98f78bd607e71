"""What `hold --gpu` and the sweeper ask of a node about its held GPUs."""

from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.gpu_hold import GpuHold
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node import fast_checks, held_gpus
from slurm_gpucheck.probes.pci import normal_address
from slurm_gpucheck.remote.task import Task

SECONDS = 90.0


@dataclass(frozen=True)
class IdentifyGpu(Task[GpuHold]):
    """Finds the GPU that a person has named. It changes nothing."""

    name: str  # a number, a PCI address, a serial or a UUID
    gpus_in_slurm: int
    until: float

    def run(self, config: Config) -> GpuHold:
        node = fast_checks.read_node(config)
        if any(gpu.mig_mode for gpu in node.gpus):
            raise GpucheckError("it is in MIG mode, where Slurm hands out slices and not GPUs")
        if any(gpu.partitions for gpu in node.gpus) or any(gpu.partitions for gpu in node.gpus_on_bus):
            raise GpucheckError("it has a partitioned GPU, so Slurm hands out partitions and not GPUs")
        order = node.slurm_order
        if order is None or not order.certain:
            raise GpucheckError("gres.conf does not tell the order of its GPUs; set [gate] slurm_gpu_order")
        if len(order.addresses) != self.gpus_in_slurm:
            raise GpucheckError(
                f"Slurm counts {self.gpus_in_slurm} GPUs there and the node has {len(order.addresses)}, "
                "so Slurm's number for the card is not known"
            )
        numbers = _numbers_by_address(node)
        address = self._address(node, numbers)
        if address not in order.addresses:
            known = ", ".join(f"{number} ({address})" for address, number in numbers.items())
            raise GpucheckError(f"it has no GPU {self.name!r:.60} that Slurm hands out; it has {known}")
        card = held_gpus.card_at(node, address)
        return GpuHold(numbers[address], order.addresses.index(address), address, card, self.until)

    def _address(self, node: Snapshot, numbers: dict[str, int]) -> str | None:
        name = self.name.strip().lower()
        cards = fast_checks.report_of(node, []).gpus
        named = [
            c.address for c in cards if name and name in ((c.serial or "").lower(), (c.uuid or "").lower())
        ]
        if len(named) > 1:
            raise GpucheckError(f"{' and '.join(named)} share that serial: give an address or a UUID")
        if named:
            return named[0]
        if ":" in name:
            return normal_address(name)
        address = next((at for at, number in numbers.items() if name in (f"{number}", f"gpu{number}")), None)
        lost = [gpu.address for gpu in node.gpus_on_bus if not (gpu.hidden or node.gpu_at(gpu.address))]
        if lost and address not in lost:
            raise GpucheckError(f"its driver has lost {lost[0]}, so numbers have shifted: give an address")
        return address


def _numbers_by_address(node: Snapshot) -> dict[str, int]:
    """The driver counts in PCI order. Outside a job, a cgroup may leave only the bus to show the GPUs."""
    on_bus = sorted(device.address for device in node.gpus_on_bus)
    if len(node.gpus) >= len(on_bus):
        return {gpu.address: gpu.number for gpu in node.gpus}
    return {address: number for number, address in enumerate(on_bus)}


@dataclass(frozen=True)
class StoreHolds(Task[list[GpuHold]]):
    """Replaces the node's copy of its holds. Answers with those whose cards have been swapped."""

    holds: tuple[GpuHold, ...]

    def run(self, config: Config) -> list[GpuHold]:
        held_gpus.store(self.holds)
        if not self.holds:
            return []
        node = fast_checks.read_node(config)
        return [hold for hold in self.holds if held_gpus.is_swapped(hold, node)]
