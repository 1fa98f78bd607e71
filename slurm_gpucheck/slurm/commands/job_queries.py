"""Reading jobs, with squeue and sacct."""

import os
import time
from collections.abc import Sequence

from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.commands import job_rows
from slurm_gpucheck.slurm.commands.base import Commands, Row, field_mark, split_rows
from slurm_gpucheck.slurm.model import Job, JobDetails

_FAILED_STATES = "F,NF"
_ENDED_STATES = "CD,CA,F,NF,TO,OOM"


class JobQueries(Commands):
    def job(self, job_id: str) -> Job | None:
        row = self._queued_job(job_id, job_rows.QUEUE_FIELDS)
        return job_rows.queued_job(row) if row else None

    def job_details(self, job_id: str) -> JobDetails | None:
        row = self._queued_job(job_id, job_rows.QUEUE_DETAIL_FIELDS)
        if row:
            return job_rows.queued_details(row)
        try:
            known = self.runner.run("sacct", "--helpformat").split()
            fields = [field for field in job_rows.ACCOUNTING_DETAIL_FIELDS if field in known]
            row = _row_of_job(self._accounting(fields, f"--jobs={job_id}"), job_id)
        except SlurmError as error:
            if _has_no_accounting(error):
                return None
            raise
        return job_rows.accounted_details(row) if row else None

    def pending_jobs(self) -> list[Job]:
        return self._queued_jobs("--states=pending")

    def running_jobs(self) -> list[Job]:
        return self._queued_jobs("--states=running")

    def completing_jobs(self) -> list[JobDetails]:
        rows = self._table("squeue", job_rows.QUEUE_DETAIL_FIELDS, "--states=completing")
        return [job_rows.queued_details(row) for row in rows]

    def ended_jobs(self, since: float, only_failed: bool = False) -> list[Job]:
        states = _FAILED_STATES if only_failed else _ENDED_STATES
        start = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(since))
        try:
            return self._accounted_jobs(f"--state={states}", f"--starttime={start}", "--endtime=now")
        except SlurmError:
            remembered = self._queued_jobs(f"--states={states}")
            return [job for job in remembered if job.end is None or job.end >= int(since)]

    def jobs_in_reservation(self, name: str) -> list[Job]:
        return self._queued_jobs(f"--user={os.getuid()}", f"--reservation={name}")

    def _queued_jobs(self, *filters: str) -> list[Job]:
        return [job_rows.queued_job(row) for row in self._table("squeue", job_rows.QUEUE_FIELDS, *filters)]

    def _accounted_jobs(self, *filters: str) -> list[Job]:
        return [job_rows.accounted_job(row) for row in self._accounting(job_rows.ACCOUNTING_FIELDS, *filters)]

    def _queued_job(self, job_id: str, fields: Sequence[str]) -> Row | None:
        try:
            return _row_of_job(self._table("squeue", fields, "--states=all", f"--jobs={job_id}"), job_id)
        except SlurmError as error:
            if "Invalid job id specified" in str(error):
                return None
            raise

    def _accounting(self, fields: Sequence[str], *filters: str) -> list[Row]:
        mark = field_mark()
        layout = ["--noheader", "--parsable", f"--delimiter={mark}", f"--format={','.join(fields)}"]
        output = self.runner.run("sacct", "--allusers", "--allocations", *layout, *filters)
        return split_rows(output, fields, mark)


def _row_of_job(rows: Sequence[Row], job_id: str) -> Row | None:
    """An array's id lists all of its tasks, and one of them has that id as its own."""
    for row in rows:
        if row.get("JobIDRaw", row["JobID"]) == job_id:
            return row
    return rows[0] if rows else None


def _has_no_accounting(error: SlurmError) -> bool:
    return "accounting storage is disabled" in str(error) or "sacct was not found" in str(error)
