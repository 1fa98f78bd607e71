"""One adapter for each outside tool: a function from the tool's output to findings and measurements.

Every module and folder here is loaded, so a new adapter is one module. A site's own import these names too.
"""

from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.tools.common import Judged, Unreadable, failed, passed
from slurm_gpucheck.tools.registry import adapter

__all__ = [
    "Action",
    "Finding",
    "Judged",
    "Measurement",
    "Status",
    "Unreadable",
    "adapter",
    "failed",
    "passed",
]
