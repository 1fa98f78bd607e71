"""Turning the rows of squeue and sacct into jobs."""

import os
import re

from slurm_gpucheck.slurm.commands.base import Row, host_names, unix_time
from slurm_gpucheck.slurm.model import Job, JobDetails

QUEUE_FIELDS = (
    "JobID State Partition Reason NodeList Name admin_comment StartTime EndTime UserID NumNodes Comment"
).split()
QUEUE_DETAIL_FIELDS = (
    QUEUE_FIELDS
    + "GroupID UserName BatchHost exit_code DerivedEC WorkDir STDOUT STDERR ArrayJobID ArrayTaskID".split()
    + "RestartCnt BatchFlag Requeue ReqNodes tres-alloc".split()
)
ACCOUNTING_FIELDS = "JobIDRaw State NodeList Start End UID NNodes JobName Partition".split()
# Older releases lack the last four.
ACCOUNTING_DETAIL_FIELDS = (
    ACCOUNTING_FIELDS
    + "JobID GID User ExitCode DerivedExitCode Reason Comment AdminComment WorkDir".split()
    + "FailedNode Restarts StdOut StdErr".split()
)


def queued_job(row: Row) -> Job:
    return Job(
        id=row["JobID"],
        state=row["State"].lower(),
        partitions=tuple(row["Partition"].split(",")),
        reason=row["Reason"],
        nodes=row["NodeList"],
        name=row["Name"],
        admin_comment=row["admin_comment"],
        start=unix_time(row["StartTime"]),
        end=unix_time(row["EndTime"]),
        uid=int(row["UserID"]),
        node_count=_leading_number(row["NumNodes"]),
        comment=row["Comment"],
    )


def accounted_job(row: Row) -> Job:
    return Job(
        id=row["JobIDRaw"],
        state=row["State"].lower().partition(" ")[0],  # such as "CANCELLED by 0"
        partitions=tuple(row["Partition"].split(",")),
        nodes=row["NodeList"],
        name=row["JobName"],
        start=unix_time(row["Start"]),
        end=unix_time(row["End"]),
        uid=int(row["UID"]),
        node_count=_leading_number(row["NNodes"]),
    )


def queued_details(row: Row) -> JobDetails:
    exit_code, signal = _exit_status(row["exit_code"])
    details = _details_of(queued_job(row), int(row["UserID"]))._replace(
        gid=int(row["GroupID"]),
        user=row["UserName"],
        batch_host=row["BatchHost"],
        exit_code=exit_code,
        signal=signal,
        derived_exit_code=_exit_status(row["DerivedEC"])[0],
        workdir=row["WorkDir"],
        array_job_id=row["ArrayJobID"] if row["ArrayTaskID"] else "",
        array_task_id=row["ArrayTaskID"],
        restarts=_leading_number(row["RestartCnt"]),
        is_batch=_leading_number(row["BatchFlag"]) > 0,
        may_requeue=row["Requeue"] == "1",
        required_nodes=row["ReqNodes"],
        has_released_nodes=_has_released_nodes(row),
    )
    return _with_output_paths(details, row["STDOUT"], row["STDERR"]) if details.is_batch else details


def _has_released_nodes(row: Row) -> bool:
    """squeue drops a node from a completing job's list as soon as that node's epilog has ended."""
    allocated = re.search(r"\bnode=([\d.]+K?)", row["tres-alloc"])
    if row["State"] != "COMPLETING" or not allocated:
        return False
    return len(host_names(row["NodeList"])) < _leading_number(allocated[1])


def accounted_details(row: Row) -> JobDetails:
    exit_code, signal = _exit_status(row["ExitCode"])
    array_job_id, _, array_task_id = row["JobID"].partition("_")
    details = _details_of(accounted_job(row), int(row["UID"]))._replace(
        gid=int(row["GID"]),
        user=row["User"],
        exit_code=exit_code,
        signal=signal,
        derived_exit_code=_exit_status(row["DerivedExitCode"])[0],
        reason=row["Reason"],
        comment=row["Comment"],
        admin_comment=row["AdminComment"],
        workdir=row["WorkDir"],
        array_job_id=array_job_id if array_task_id else "",
        array_task_id=array_task_id,
        failed_node=row.get("FailedNode", ""),
        restarts=_leading_number(row.get("Restarts", "")),
        from_accounting=True,
    )
    if "StdOut" not in row:
        return details
    return _with_output_paths(details, row["StdOut"], row["StdErr"])


def _details_of(job: Job, uid: int) -> JobDetails:
    return JobDetails(
        id=job.id,
        state=job.state,
        uid=uid,
        name=job.name,
        nodes=job.nodes,
        start=job.start,
        end=job.end,
        reason=job.reason,
        comment=job.comment,
        admin_comment=job.admin_comment,
    )


def _with_output_paths(job: JobDetails, stdout: str, stderr: str) -> JobDetails:
    """Fills in sbatch's default file name and its patterns, which squeue and sacct leave as they were."""
    stdout = stdout or ("slurm-%A_%a.out" if job.array_task_id else "slurm-%j.out")
    first_node = next(iter(host_names(job.nodes)), "")
    values = {
        "%": "%",
        "A": job.array_job_id or job.id,
        "a": job.array_task_id or "4294967294",
        "J": job.id,
        "j": job.id,
        "N": job.batch_host or first_node,
        "n": "0",
        "s": "batch",
        "t": "0",
        "u": job.user,
        "x": job.name,
    }

    def fill(match: re.Match[str]) -> str:
        width, letter = match.groups()
        value = values.get(letter, match[0])
        return value.zfill(min(int(width or 0), 10)) if value.isdigit() else value

    def path(pattern: str) -> str:
        if "\\" in pattern:  # sbatch then fills in nothing
            return os.path.join(job.workdir, pattern.replace("\\", ""))
        return os.path.join(job.workdir, re.sub(r"%(\d{0,4})(.)", fill, pattern))

    return job._replace(stdout=path(stdout), stderr=path(stderr or stdout))


def _exit_status(text: str) -> tuple[int, int]:
    """The exit code and the signal. Slurm prints `CODE:SIGNAL`, or a raw wait status."""
    code, colon, signal = text.partition(":")
    if colon:
        return _leading_number(code), _leading_number(signal)
    status = _leading_number(text)
    return (status >> 8) & 0xFF, status & 0x7F


def _leading_number(text: str) -> int:
    """A pending job's node count can be a range, and a large count is given in units of 1,024."""
    found = re.match(r"(\d+(?:\.\d+)?)(K?)", text)
    if not found:
        return 0
    return round(float(found[1]) * (1024 if found[2] else 1))
