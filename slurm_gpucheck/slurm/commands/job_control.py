"""Starting, changing and ending jobs, with sbatch, salloc, scontrol and scancel."""

import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.commands.base import host_list, host_names
from slurm_gpucheck.slurm.commands.job_queries import JobQueries
from slurm_gpucheck.slurm.model import JobDetails, JobRefused, JobRequest

_MAX_ADMIN_COMMENT = 4000
_REQUEUE_SECONDS = 180.0  # the job's processes must end, and its epilogs run
# salloc holds the nodes only while this command's input is open.
_HOLD_UNTIL_INPUT_ENDS = ("cat",)
_ALLOCATION_ID = re.compile(rb"salloc: (?:Pending|Granted) job allocation (\d+)")
_REFUSAL = re.compile("job submission failed|Job submit/allocate failed")
_NO_ANSWER = re.compile("Unable to contact|timed out|Zero Bytes|temporarily unavailable|[Cc]onnection")


class JobControl(JobQueries):
    def submit(self, request: JobRequest) -> str:
        batch_options = ["--parsable", "--no-requeue", "--chdir=/", "--output=/dev/null"]
        try:
            output = self.runner.run("sbatch", *batch_options, *self._options(request), stdin=request.script)
        except SlurmError as error:
            raise _submission_error(str(error)) from None
        return output.strip().partition(";")[0]

    @contextmanager
    def allocate(self, request: JobRequest, wait_seconds: float) -> Iterator[str]:
        from slurm_gpucheck.system import process  # hooks never need it

        options = [f"--immediate={int(wait_seconds)}", "--kill-command", *self._options(request)]
        salloc = subprocess.Popen(
            [self.runner.program("salloc"), *options, *_HOLD_UNTIL_INPUT_ENDS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self.runner.environment_outside_job(),
            start_new_session=True,
        )
        assert salloc.stdin and salloc.stdout
        messages = []
        try:
            for line in salloc.stdout:
                if announced := _ALLOCATION_ID.match(line):
                    job_id = announced[1].decode()
                    try:
                        yield job_id
                    finally:
                        self._withdraw(job_id)
                    return
                messages.append(line.decode(errors="replace").strip())
            raise _submission_error(f"no allocation: {' '.join(messages)}")
        finally:
            salloc.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                salloc.wait(self.runner.settings.timeout_seconds)
            process.end(salloc)
            salloc.stdout.close()

    def cancel(self, job_ids: Sequence[str]) -> None:
        if job_ids:
            self.runner.run("scancel", "--quiet", *job_ids)

    def requeue(self, job_id: str, excluded_nodes: Sequence[str] = ()) -> None:
        job = self.job_details(job_id)
        if job is None:
            raise SlurmError(f"Slurm has no job {job_id}")
        required = sorted(set(excluded_nodes) & set(host_names(job.required_nodes)))
        if required:  # Slurm would accept that, and never start the job
            raise SlurmError(f"job {job_id} asked for {host_list(required)} by name, so it cannot avoid them")
        target = _exact_id(job)
        if not excluded_nodes:
            self.runner.run("scontrol", "requeue", target)
            return
        self.runner.run("scontrol", "requeuehold", target)
        try:
            self._wait_until_pending(job.id)
            earlier = self.runner.run("squeue", "--noheader", "--all", f"--jobs={target}", "--format=%x")
            excluded = sorted({*host_names(earlier.strip()), *excluded_nodes})
            self._update_job(target, f"excnodelist={host_list(excluded)}")
            self._update_job(target, "starttime=now")  # skips Slurm's wait after a requeue
        finally:
            self.runner.run("scontrol", "release", target)

    def set_admin_comment(self, job_id: str, comment: str) -> None:
        job = self.job_details(job_id)
        if job is None:
            raise SlurmError(f"Slurm has no job {job_id}")
        if comment in job.admin_comment or len(job.admin_comment) >= _MAX_ADMIN_COMMENT:
            return
        whole = f"{job.admin_comment}; {comment}" if job.admin_comment else comment
        self._update_job(_exact_id(job), f"admincomment={whole}")

    def retry_jobs_held_by_overlap(self, reservations: Sequence[str]) -> None:
        for name in reservations:
            pending = self._queued_jobs("--states=pending", f"--reservation={name}")
            held = [job.id for job in pending if job.reason == "BadConstraints"]
            if held:  # Slurm holds a job again if its constraints really are bad
                self.runner.run("scontrol", "release", ",".join(held))

    def _withdraw(self, job_id: str) -> None:
        """The end of salloc's input ends only a job that has started."""
        with suppress(SlurmError):
            self.runner.run("scancel", "--quiet", "--state=pending", job_id)

    def _update_job(self, job_id: str, change: str) -> None:
        self.runner.run("scontrol", "update", f"jobid={job_id}", change)

    def _wait_until_pending(self, job_id: str) -> None:
        deadline = time.monotonic() + _REQUEUE_SECONDS
        while (job := self.job(job_id)) and job.state in ("running", "completing"):
            if time.monotonic() > deadline:
                raise SlurmError(f"job {job_id} was requeued, but has not ended in {_REQUEUE_SECONDS:.0f} s")
            time.sleep(0.5)

    def _options(self, request: JobRequest) -> list[str]:
        """The options that sbatch and salloc share. The site's own come last, so that they win."""
        options = [
            f"--job-name={request.name}",
            f"--nodelist={host_list(request.nodes)}",
            f"--nodes={len(request.nodes)}",
            f"--partition={','.join(request.partitions)}",
            f"--time={request.minutes}",
            f"--mem={request.memory_mib or 0}",  # 0 asks for all of it
            "--no-kill",
        ]
        if request.reservation:
            options.append(f"--reservation={request.reservation}")
        if request.cpus_per_node is None:
            options.append("--exclusive")
        else:
            options += ["--ntasks-per-node=1", f"--cpus-per-task={request.cpus_per_node}"]
        if request.gpus_per_node:
            options.append(f"--gres=gpu:{request.gpus_per_node}")
        return [*options, *self.runner.settings.job_options]


def _submission_error(message: str) -> SlurmError:
    if _REFUSAL.search(message) and not _NO_ANSWER.search(message):
        return JobRefused(message)
    return SlurmError(message)


def _exact_id(job: JobDetails) -> str:
    """One task of an array has the array's id as its own, and scontrol would take that for all tasks."""
    return f"{job.array_job_id}_{job.array_task_id}" if job.array_task_id.isdigit() else job.id
