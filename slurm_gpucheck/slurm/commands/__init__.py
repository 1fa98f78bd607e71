"""The back end on Slurm's own commands. It is always there, and it is the only one that hooks use.

The methods are documented in `slurm/interface.py`.
"""

from slurm_gpucheck.slurm.commands.cluster import ClusterCommands
from slurm_gpucheck.slurm.commands.holders import HolderCommands
from slurm_gpucheck.slurm.commands.job_control import JobControl
from slurm_gpucheck.slurm.commands.job_messages import JobMessages
from slurm_gpucheck.slurm.commands.nodes import NodeCommands
from slurm_gpucheck.slurm.commands.reservations import ReservationCommands
from slurm_gpucheck.slurm.commands.steps import StepCommands


class CommandSlurm(
    ClusterCommands, NodeCommands, ReservationCommands, JobControl, JobMessages, HolderCommands, StepCommands
):
    name = "Slurm's commands"
