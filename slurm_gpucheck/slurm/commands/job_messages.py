"""Telling a job's owner something, with scontrol and sacctmgr."""

import re

from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.commands.job_queries import JobQueries

_MAX_ADMIN_COMMENT = 4000


class JobMessages(JobQueries):
    def notify_job(self, job_id: str, message: str) -> None:
        self.runner.run("scontrol", "notify", job_id, message)

    def set_accounted_admin_comment(self, job_id: str, comment: str) -> bool:
        try:
            rows = self._accounting(["JobIDRaw", "State", "AdminComment"], f"--jobs={job_id}")
        except SlurmError as error:
            if "accounting storage is disabled" in str(error):
                return True
            raise
        own = [row for row in rows if row["JobIDRaw"] == job_id]
        if not own or own[-1]["State"] in ("PENDING", "RUNNING"):  # the job's end would overwrite our text
            return False
        earlier = own[-1]["AdminComment"]
        comment = re.sub(r"[\"'`\\]", "", comment)  # sacctmgr would turn quotes into backticks
        if comment not in earlier and len(earlier) < _MAX_ADMIN_COMMENT:
            whole = f"{earlier}; {comment}" if earlier else comment
            change = ("where", f"jobid={job_id}", "set", f"AdminComment={whole}")
            self.runner.run("sacctmgr", "--immediate", "modify", "job", *change)
        return True
