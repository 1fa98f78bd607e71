"""The `[watch]` table: what the sweeper does about users' jobs."""

from slurm_gpucheck.config.schema import Section, setting


class WatchSettings(Section):
    table = "watch"

    enabled: bool = setting(False, "Whether the sweeper watches running jobs for hangs.")
    min_nodes: int = setting(2, "Jobs on fewer nodes are not watched.", least=1)
    quiet_minutes: float = setting(
        10.0, "A job is diagnosed once its output has been silent this long.", least=0.01
    )
    start_minutes: float = setting(
        30.0, "A job that has written no output yet is left alone for this long after its start."
    )
    requeue: str = setting(
        "asked",
        "Which hung jobs are requeued. `asked`: those submitted with `--gpucheck=requeue-on-hang`.",
        choices=("never", "asked", "always"),
    )
    max_requeues: int = setting(3, "A job that has restarted this often is not requeued again.", least=1)
    failed_jobs: bool = setting(
        True,
        "Whether the sweeper diagnoses failed jobs and tests the nodes that they point to. "
        "It does not need `enabled`.",
    )
    read_as_root: bool = setting(
        False,
        "Whether root also reads the stacks and Xids that the kernel hides from a job's owner, in "
        "`gpucheck job` too. That step runs the site's prolog beside the job.",
    )
    ras: str = setting(
        "safe",
        "When NCCL RAS is asked about a hung job, by `gpucheck job` too. `safe`: only on versions that "
        "no query is known to crash.",
        choices=("never", "safe", "always"),
    )
