"""The printable burn-in report. It has no script and loads nothing, and every value in it is escaped."""

from collections.abc import Sequence
from pathlib import Path

from slurm_gpucheck import __version__
from slurm_gpucheck.model.text import clock, number
from slurm_gpucheck.review.acceptance import BurnInRecord, Figure
from slurm_gpucheck.system import templates


def render(records: Sequence[BurnInRecord], time: float) -> str:
    environment = templates.environment(Path(__file__).parent)
    environment.filters |= {"clock": clock, "number": number}
    return environment.get_template("acceptance.html").render(
        records=records, time=time, version=__version__, figures_by_device=_figures_by_device
    )


def _figures_by_device(record: BurnInRecord) -> dict[str | None, list[Figure]]:
    """Every card is listed, even one with no figure."""
    devices: dict[str | None, list[Figure]] = {gpu.address: [] for gpu in record.gpus}
    for figure in record.figures:
        devices.setdefault(figure.closest.device, []).append(figure)
    return devices
