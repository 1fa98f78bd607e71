"""The `[scan]` table: checks across nodes, in `scan` and in the sweeper."""

from slurm_gpucheck.config.schema import Section, setting


class ScanSettings(Section):
    table = "scan"

    slow_percent: float = setting(30.0, "A pair this far below its peers' median is slow.", least=1, most=99)
    seconds: float = setting(2.0, "The time of one throughput test, each way.", least=1, most=600)
    streams: int = setting(8, "TCP streams in one throughput test.", least=1, most=128)
    interfaces: tuple[str, ...] = setting(
        (), "Globs of the interfaces for `net` and `rails`. By default the profile's, or all that are up."
    )
    port: int = setting(29600, "Nodes meet on the 2,000 TCP ports from this one.", least=1024, most=63000)
    timeout_seconds: float = setting(
        120.0, "A collective or a training run that takes longer has hung.", least=1, most=3600
    )
    nccl_tests: str = setting("", "The folder of `all_reduce_perf` on nodes, if it is not on PATH.")
    nccl_mib: int = setting(1024, "The largest message on GPUs, MiB. On CPUs it is 8.", least=1, most=65536)
    straggler_ms: float = setting(8.0, "A delay that counts, where the profile names none.", least=0.01)
    train_steps: int = setting(30, "Training steps.", least=20, most=100_000)
    pause_seconds: float = setting(
        0.0, "The rest between two iterations or node counts, for a file system to settle.", most=3600
    )
    wait_seconds: float = setting(300.0, "How long `scan` waits for its allocation.", least=1)
