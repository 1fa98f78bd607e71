"""Everything that the rest of the program may ask of Slurm. Each call raises SlurmError when it fails."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from slurm_gpucheck.slurm.model import (
    Job,
    JobDetails,
    JobRequest,
    LaunchFailure,
    Location,
    Node,
    NodeSize,
    Partition,
    Reservation,
    StepRequest,
    Topology,
)
from slurm_gpucheck.slurm.site_config import SiteConfig


class Slurm(Protocol):
    """`backends.connect` gives one."""

    name: str  # of the back end, for messages

    # Nodes

    def nodes(self, names: Sequence[str] | None = None) -> list[Node]:
        """All nodes, or those of `names` that exist, in one call and in no order."""

    def nodes_and_reservations(self) -> tuple[list[Node], list[Reservation]]:
        """All of each. The two are read at the same time, so either may be the older."""

    def node(self, name: str) -> Node: ...

    def smallest_size(self, names: Sequence[str]) -> NodeSize:
        """The fewest CPUs and the least memory among the nodes."""

    def drain(self, names: Sequence[str], reason: str, extra: str | None = None) -> None:
        """Overwrites any reason, so read the nodes first. `extra` is set in the same call."""

    def undrain(self, names: Sequence[str]) -> None:
        """Leaves DOWN in place, so that it cannot undo a person's DOWN."""

    def revive(self, names: Sequence[str]) -> None:
        """Clears DOWN as well as DRAIN."""

    def reboot(self, name: str) -> None:
        """A drained node comes back drained."""

    def power_up(self, names: Sequence[str]) -> None:
        """Wakes nodes that power saving has switched off. Drained nodes stay drained."""

    def set_comment(self, name: str, comment: str) -> None:
        """An empty comment clears the field."""

    def set_extra(self, names: Sequence[str], text: str) -> None:
        """An empty text clears the field."""

    def drain_script(self, names: Sequence[str], reason: str) -> str:
        """Shell lines that drain those of the nodes that are in service, for a job to run by itself."""

    # The cluster

    def location(self) -> Location: ...

    def site_config(self) -> SiteConfig:
        """The settings that the controller runs with."""

    def private_data(self) -> frozenset[str]:
        """What Slurm hides from users, in lower case, such as `reservations`."""

    def partitions(self) -> list[Partition]: ...

    def switches(self, partition: str = "") -> dict[str, str]:
        """Each leaf switch or block, with its host list. Empty if Slurm has no topology.

        A partition can have a topology of its own. Without one, this is the cluster's default.
        """

    def topology(self, name: str = "") -> Topology:
        """The one that a partition names as its own, or with no name the cluster's default."""

    def blocks(self) -> dict[str, str]:
        """Each block, with its host list, in the cluster's topology and in those of its partitions."""

    def names_of_this_host(self) -> list[str]:
        """The nodes that slurm.conf places on this machine."""

    def mpi_plugins(self) -> list[str]:
        """The values that `[slurm] mpi` can have on this machine."""

    def has_job_option(self, option: str) -> bool:
        """Whether a plugin has added the option to the commands that submit jobs."""

    # Reservations

    def reservations(self) -> list[Reservation]: ...

    def reserve(self, name: str, nodes: Sequence[str], minutes: int | None = None) -> None:
        """Keeps the nodes for this user, for some minutes or else until the reservation is deleted."""

    def reserve_far_ahead(self, name: str, nodes: Sequence[str] = ()) -> None:
        """Leaves a marker: a reservation of one minute, decades ahead. Fails if the name is taken.

        It blocks no job. Unless it names nodes, it survives the removal of any node.
        """

    def set_reservation_nodes(self, name: str, nodes: Sequence[str]) -> None: ...

    def renew_far_ahead(self, name: str) -> None:
        """Moves a marker's `start` on by the time since it was last set. Fails if it is gone."""

    def delete_reservation(self, name: str) -> None: ...

    # Jobs

    def job(self, job_id: str) -> Job | None:
        """In any state, for as long as the controller remembers it."""

    def job_details(self, job_id: str) -> JobDetails | None:
        """From the controller, else from accounting where the site has it."""

    def pending_jobs(self) -> list[Job]: ...

    def running_jobs(self) -> list[Job]: ...

    def completing_jobs(self) -> list[JobDetails]:
        """Those that have ended, and whose epilogs still run."""

    def ended_jobs(self, since: float, only_failed: bool = False) -> list[Job]:
        """From accounting. Without it, those that the controller still remembers."""

    def jobs_in_reservation(self, name: str) -> list[Job]:
        """This user's jobs there that are pending, running or completing.

        For root, squeue fetches the whole job table to answer, so do not poll with this.
        """

    def submit(self, request: JobRequest) -> str:
        """Submits a batch job, and returns its id. `job_start.JobStart` also deals with a site's limits."""

    def allocate(self, request: JobRequest, wait_seconds: float) -> AbstractContextManager[str]:
        """Asks for the nodes for the length of a `with` block, and gives the id of the job, which may wait.

        The job ends even if this process is killed.
        """

    def cancel(self, job_ids: Sequence[str]) -> None:
        """A job that has ended already is no error."""

    def requeue(self, job_id: str, excluded_nodes: Sequence[str] = ()) -> None:
        """Restarts a batch job. The nodes are added to those that its owner excluded."""

    def retry_jobs_held_by_overlap(self, reservations: Sequence[str]) -> None:
        """Slurm 22.05 holds a job of these reservations if one of ours has covered a node that it names."""

    def set_admin_comment(self, job_id: str, comment: str) -> None:
        """Adds to what is there, since other tools use the field too."""

    def set_accounted_admin_comment(self, job_id: str, comment: str) -> bool:
        """The same for an ended job, where there is accounting. False until that knows of its end."""

    def notify_job(self, job_id: str, message: str) -> None:
        """Slurm itself prints it, on srun's terminal or in a batch job's output."""

    # Single GPUs, by Slurm's indices

    def own_jobs_named(self, name: str) -> list[Job]:
        """This user's that are pending, running or completing."""

    def gpus_of_job(self, job_id: str) -> frozenset[int]:
        """For a job of ours on one node."""

    def gpus_in_use(self, node: str) -> tuple[int, frozenset[int]]:
        """How many jobs have, and which. With a plain gres.conf, Slurm 22.05 does not say which."""

    def leave_reservation(self, job_id: str) -> None:
        """The job runs on, and its reservation can be deleted."""

    def set_time_limit(self, job_id: str, minutes: int) -> None:
        """Counted from the job's start."""

    def sharing_partitions(self, names: Sequence[str]) -> tuple[str, ...]:
        """Those of the partitions in which jobs of different users can share a node."""

    # Steps

    def step_command(self, step: StepRequest) -> list[str]:
        """The command that runs the step. Start it with `step_environment`."""

    def step_environment(self) -> dict[str, str]: ...

    def launch_failure(self, line: str) -> LaunchFailure | None:
        """Recognises the line of a step's output that says that a node could not start its task."""
