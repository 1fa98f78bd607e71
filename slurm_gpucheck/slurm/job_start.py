"""Starting a job of ours under a site's limits."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.slurm import limits
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.limits import JobBlocked, Limit, Resource
from slurm_gpucheck.slurm.model import Job, JobRefused, JobRequest, Partition

_END_SECONDS = 15.0
_LEAST_MEMORY_MIB = 256


class JobStillPending(SlurmError):
    """The job met no limit, but did not get its nodes in time."""


class JobStart:
    """Submits a job, and replaces it with a more modest one whenever a limit stops it.

    First the job is tried in each of its partitions alone. Then it asks for less time, memory or CPUs.
    It never gives up a node or a GPU: when nothing else is left, its methods raise JobBlocked.
    """

    def __init__(
        self,
        slurm: Slurm,
        request: JobRequest,
        least_minutes: int = 1,
        submit: Callable[[JobRequest], str] | None = None,
    ) -> None:
        if not request.partitions:
            raise SlurmError("no partition that is up has all nodes of the job")
        self.slurm, self.least_minutes = slurm, least_minutes
        self.request = request  # the form that is being tried
        self.job_id = ""
        self.waits_for = ""  # Slurm's reason at the last look
        self.limits_met: list[Limit] = []
        self._dead_ends: list[Limit] = []  # those that no smaller form can get round
        self._submit = submit or slurm.submit
        # With several partitions, one that forbids the job can keep it pending under a misleading reason.
        # They are worth that risk only to a job that must queue for its nodes.
        self._untried = deque(_in_each_partition(request) if request.reservation else [request])

    def submit(self) -> None:
        """Submits the next form of the job that Slurm accepts."""
        while self._untried:
            self.request = self._untried.popleft()
            if self._exceeds_the_cpu_limit():
                self._plan_around(limits.CPUS_PER_NODE)
                continue
            try:
                self.job_id = self._submit(self.request)
                return
            except JobRefused as refusal:
                self._plan_around(limits.from_refusal(str(refusal)))
        sizes = [limit for limit in self._dead_ends if limit.resource is Resource.SIZE]
        if sizes:
            raise JobBlocked(sizes[-1], fewer_nodes_may_help=len(self.request.nodes) > 1)
        raise JobBlocked(self._dead_ends[-1])

    def is_running(self) -> bool:
        """Takes one look at the job."""
        job = self.slurm.job(self.job_id)
        if job is None or job.state not in ("pending", "configuring", "running"):
            raise GpucheckError("the job ended as it began: does the site's prolog fail?")
        self.waits_for = job.reason
        if job.state != "pending":
            return job.state == "running" and job.reason != "Prolog"
        limit = limits.from_pending_reason(job.reason)
        if limit:
            self._replace_job(limit)
        return False

    def try_past_an_unnamed_limit(self) -> bool:
        """For a job that has long been pending on its own free nodes. Returns whether another was submitted.

        Slurm 24.11 can keep the reason that it gave while the nodes were still drained.
        """
        for partition in self.slurm.partitions():
            if partition.name in self.request.partitions and partition.restricts_accounts:
                self._replace_job(limits.unnamed_in(partition))
                return True
        return False

    def _replace_job(self, limit: Limit) -> None:
        self.slurm.cancel([self.job_id])
        self._plan_around(limit)
        self.submit()

    def wait(self, seconds: float) -> None:
        began = time.monotonic()
        while not self.is_running():
            waited = time.monotonic() - began
            if waited > seconds:
                raise JobStillPending(f"the job did not start in {seconds:g} s: {self.waits_for}")
            time.sleep(poll_seconds(waited))

    def _exceeds_the_cpu_limit(self) -> bool:
        """On drained nodes, Slurm 24.11 and later accept such a job, and never name the limit."""
        request = self.request
        if request.cpus_per_node is not None or len(request.partitions) > 1:
            return False
        for partition in self.slurm.partitions():
            if partition.name in request.partitions and partition.max_cpus_per_node:
                return partition.max_cpus_per_node < self.slurm.smallest_size(request.nodes).cpus
        return False

    def _plan_around(self, limit: Limit) -> None:
        request = self.request
        if len(request.partitions) > 1:
            self.limits_met.append(limit)
            self._untried.extend(_in_each_partition(request))
            return
        partition = self._partition(request.partitions[0])
        limit = limits.within_partition(limit, request, partition)
        self.limits_met.append(limit)
        if limit.resource is Resource.TIME:
            smaller = request._replace(minutes=max(self.least_minutes, _less_time(request, partition)))
        elif limit.resource is Resource.MEMORY:
            smaller = request._replace(memory_mib=self._less_memory(partition))
        elif limit is limits.CPUS_PER_NODE:
            smaller = request._replace(cpus_per_node=partition.max_cpus_per_node)
        else:
            smaller = request
        if smaller == request:
            self._dead_ends.append(limit)
        else:
            self._untried.append(smaller)

    def _partition(self, name: str) -> Partition:
        """With the cluster's memory limits, where it has none of its own."""
        partition = next((found for found in self.slurm.partitions() if found.name == name), Partition(name))
        if partition.max_mib_per_node or partition.max_mib_per_cpu:
            return partition
        site = self.slurm.site_config()
        return partition._replace(
            max_mib_per_node=site.number("MaxMemPerNode"), max_mib_per_cpu=site.number("MaxMemPerCPU")
        )

    def _less_memory(self, partition: Partition) -> int:
        """What the partition allows. Slurm does not say what a QOS allows, so after that it is halved."""
        if self.request.memory_mib:
            return max(self.request.memory_mib // 2, min(self.request.memory_mib, _LEAST_MEMORY_MIB))
        size = self.slurm.smallest_size(self.request.nodes)
        if partition.max_mib_per_cpu:
            cpus = self.request.cpus_per_node or size.cpus
            return min(size.memory_mib, partition.max_mib_per_cpu * cpus)
        return min(size.memory_mib, partition.max_mib_per_node or size.memory_mib // 2)


def _in_each_partition(request: JobRequest) -> list[JobRequest]:
    return [request._replace(partitions=(name,)) for name in request.partitions]


def _less_time(request: JobRequest, partition: Partition) -> int:
    """What the partition allows. Slurm does not say what a QOS allows, so after that a third is cut."""
    if partition.max_minutes and partition.max_minutes < request.minutes:
        return partition.max_minutes
    return request.minutes * 2 // 3


def poll_seconds(waited: float) -> float:
    """The pause between two looks at a job, which grows so that a long wait costs the controller little."""
    return min(0.1 + waited / 4, 5.0)


def end_jobs(
    slurm: Slurm,
    job_ids: Sequence[str],
    now: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], object] = time.sleep,
) -> None:
    """Cancels the jobs, and waits for their epilogs. One that stays completing can do no harm."""
    if job_ids:
        slurm.cancel(job_ids)
    began = now()
    for job_id in job_ids:
        while _is_active(slurm.job(job_id)) and now() - began < _END_SECONDS:
            sleep(poll_seconds(now() - began))


def _is_active(job: Job | None) -> bool:
    return job is not None and job.state in ("pending", "configuring", "running", "completing")


@contextmanager
def allocation(slurm: Slurm, request: JobRequest, wait_seconds: float) -> Iterator[JobStart]:
    """Holds the nodes for the length of a `with` block, which begins once the job runs."""
    with ExitStack() as allocations:

        def allocate(form: JobRequest) -> str:
            # The wait below ends first. Slurm's own bound is for the case that this process is killed.
            return allocations.enter_context(slurm.allocate(form, wait_seconds + 30))

        start = JobStart(slurm, request, submit=allocate)
        start.submit()
        start.wait(wait_seconds)
        yield start
