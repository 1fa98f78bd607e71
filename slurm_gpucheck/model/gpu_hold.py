"""One GPU that a person has taken out of service, while the node's others work."""

from typing import NamedTuple


class GpuHold(NamedTuple):
    number: int  # as findings and nvidia-smi name it
    slurm_index: int
    address: str
    card: str  # its serial, or else its UUID; empty if it tells neither
    until: float

    @property
    def label(self) -> str:
        return f"GPU{self.number} ({self.address})"
