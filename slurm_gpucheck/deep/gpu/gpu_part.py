"""A part of a GPU, in the form in which the checks take a GPU."""

from collections import Counter
from collections.abc import Sequence

from slurm_gpucheck.deep.result import DeepResult
from slurm_gpucheck.model.gpu_part import Part
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.text import counted


class GpuPart(Gpu):
    """It has its card's number, address and serial, and a UUID and a model's name of its own."""

    part_label = ""

    @classmethod
    def of(cls, card: Gpu, part: Part) -> "GpuPart":
        unit = cls(*card._replace(uuid=part.name, name=f"{card.name} {part.kind}"))
        unit.part_label = part.label
        return unit

    @property
    def label(self) -> str:
        return f"{super().label} {self.part_label}"


def raw_key(gpu: Gpu) -> str:
    """Its key in the JSON of the workers' own figures."""
    return f"{gpu.address} {gpu.part_label}" if isinstance(gpu, GpuPart) else gpu.address


def without_whole_card_claims(result: DeepResult, gpus: Sequence[Gpu]) -> DeepResult:
    """A part's figures are no card's, so they stay out of baselines. A pass says which GPUs were split."""
    parts = [gpu for gpu in gpus if isinstance(gpu, GpuPart)]
    if not parts:
        return result
    split = {part.address for part in parts}
    measurements = [measurement for measurement in result.measurements if measurement.device not in split]
    counts = Counter(part.number for part in parts)
    note = ", ".join(f"GPU{number} as {counted(count, 'part')}" for number, count in counts.items())
    return result._replace(measurements=measurements).with_note_on_pass(f"counting {note}")
