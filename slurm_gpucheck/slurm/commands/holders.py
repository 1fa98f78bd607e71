"""What a job needs that holds one GPU out of service, with scontrol and squeue."""

import os
import re
from collections.abc import Sequence

from slurm_gpucheck.slurm.commands.job_queries import JobQueries
from slurm_gpucheck.slurm.model import Job

_GPU_COUNT = re.compile(r"(?:^|,)gpu:(?:[^:,]+:)?(\d+)(?=$|[,(])")
_GPU_INDICES = re.compile(r"(?:^|,)gpu[^,]*?\(IDX:([\d,-]+)\)")


class HolderCommands(JobQueries):
    def own_jobs_named(self, name: str) -> list[Job]:
        return self._queued_jobs(f"--user={os.getuid()}", f"--name={name}")

    def gpus_of_job(self, job_id: str) -> frozenset[int]:
        return _indices(self._detail("GRES", "job", job_id))

    def gpus_in_use(self, node: str) -> tuple[int, frozenset[int]]:
        used = self._detail("GresUsed", "node", node)
        return sum(map(int, _GPU_COUNT.findall(used))), _indices(used)

    def leave_reservation(self, job_id: str) -> None:
        self.runner.run("scontrol", "update", f"jobid={job_id}", "reservation=")

    def set_time_limit(self, job_id: str, minutes: int) -> None:
        self.runner.run("scontrol", "update", f"jobid={job_id}", f"timelimit={minutes}")

    def sharing_partitions(self, names: Sequence[str]) -> tuple[str, ...]:
        exclusive = {
            record.get("PartitionName")
            for record in self._show("partition")
            if record.get("OverSubscribe") == "EXCLUSIVE"
            or record.get("ExclusiveUser") == "YES"
            or record.get("Exclusive") in ("NODE", "USER", "TOPO")
        }
        return tuple(name for name in names if name not in exclusive)

    def _detail(self, key: str, kind: str, name: str) -> str:
        found = re.search(rf"\s{key}=(\S*)", self.runner.run("scontrol", "--details", "show", kind, name))
        return found[1] if found else ""


def _indices(gres: str) -> frozenset[int]:
    """Of a value such as `gpu:a100:3(IDX:0-1,5),gpu:(null):1(IDX:7)`."""
    indices: set[int] = set()
    for listed in _GPU_INDICES.findall(gres):
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", listed):
            indices.update(range(int(first), int(last or first) + 1))
    return frozenset(indices)
