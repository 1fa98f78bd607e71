"""Old forms, for the sweeper that is being replaced."""

from slurm_gpucheck.deep.request import Request as Request
from slurm_gpucheck.deep.request import tables_of as tables_of
