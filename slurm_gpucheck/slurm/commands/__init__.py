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
from slurm_gpucheck.slurm.model import Node, Reservation


class CommandSlurm(
    ClusterCommands, NodeCommands, ReservationCommands, JobControl, JobMessages, HolderCommands, StepCommands
):
    name = "Slurm's commands"

    def nodes_and_reservations(self) -> tuple[list[Node], list[Reservation]]:
        from concurrent.futures import ThreadPoolExecutor  # no hook needs it

        with ThreadPoolExecutor(1) as pool:
            reservations = pool.submit(self.reservations)
            return self.nodes(), reservations.result()
