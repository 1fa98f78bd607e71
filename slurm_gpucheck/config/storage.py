"""The `[storage]` and `[ingest]` tables."""

import re

from slurm_gpucheck.config.schema import Section, setting
from slurm_gpucheck.model.errors import ConfigError

WORKLOADS = ("1m", "125k", "4k", "metadata")
IMAGE_SIZES = ("800x600", "3840x2160")
IMAGE_FORMATS = ("jpeg", "tfrecord")

# Options that shape the I/O. Others could send fio outside our folder, or run a program.
FIO_TUNING = """
    cpus_allowed cpus_allowed_policy end_fsync fadvise_hint fdatasync fsync fsync_on_close hipri iodepth_batch
    iodepth_batch_complete iodepth_low iomem_align nice norandommap numa_cpu_nodes numa_mem_policy
    random_distribution random_generator randrepeat randseed rate rate_iops rate_process refill_buffers
    buffer_compress_percentage dedupe_percentage scramble_buffers sync thinktime zero_buffers
""".split()


class StorageSettings(Section):
    table = "storage"

    path: str = setting("", "A folder on the file system to test, for `storage` and `ingest`.")
    workloads: tuple[str, ...] = setting(WORKLOADS, "Block sizes, and metadata rates.", choices=WORKLOADS)
    bandwidth_threads: int = setting(4, "fio jobs on each node at 1 MiB.", least=1, most=4096)
    threads_125k: int = setting(4, "fio jobs on each node at 125 KiB.", least=1, most=4096)
    iops_threads: int = setting(8, "fio jobs on each node at 4 KiB.", least=1, most=4096)
    depth: int = setting(16, "Requests that each job keeps in flight.", least=1, most=4096)
    file_mib: int = setting(256, "The size of each job's file, MiB.", least=1, most=1 << 24)
    seconds: float = setting(10.0, "The time of each read or write test.", least=0.1, most=3600)
    ramp_seconds: float = setting(0.0, "Unmeasured I/O before each test.", most=600)
    read_pattern: str = setting("read", "Sequential or random reads.", choices=("read", "randread"))
    write_pattern: str = setting("write", "Sequential or random writes.", choices=("write", "randwrite"))
    direct: bool = setting(True, "Direct I/O, which bypasses the page cache.")
    engine: str = setting(
        "libaio", "fio's I/O engine.", choices=("libaio", "posixaio", "io_uring", "psync", "mmap")
    )
    fio_options: tuple[str, ...] = setting((), "More of fio's tuning options, each as `NAME=VALUE`.")
    metadata_files: int = setting(2000, "Files that each node creates, stats and removes.", least=1, most=1e7)
    metadata_threads: int = setting(4, "The processes on each node that share them.", least=1, most=1024)
    slow_percent: float = setting(
        50.0, "A client this far below its peers' median, in a retest too, is slow.", least=1, most=99
    )

    def verify(self, where: str) -> None:
        if self.path and (not self.path.startswith("/") or "\0" in self.path):
            raise ConfigError(f"{where}.path must be an absolute path, not {self.path!r:.80}")
        if not self.workloads:
            raise ConfigError(f"{where}.workloads is empty: choose from {', '.join(WORKLOADS)}")
        for option in self.fio_options:
            if not re.fullmatch(r"\w+=[\w.,:/-]+", option) or option.partition("=")[0] not in FIO_TUNING:
                raise ConfigError(
                    f"{where}.fio_options: {option!r:.60} must be NAME=VALUE, for {', '.join(FIO_TUNING)}"
                )


class IngestSettings(Section):
    table = "ingest"

    sizes: tuple[str, ...] = setting(IMAGE_SIZES, "Image sizes.", choices=IMAGE_SIZES)
    formats: tuple[str, ...] = setting(IMAGE_FORMATS, "JPEG files, TFRecords or both.", choices=IMAGE_FORMATS)
    loader: str = setting(
        "auto", "`auto`: DALI where installed, else PyTorch.", choices=("auto", "dali", "torch")
    )
    images: int = setting(1000, "Images for each GPU in each data set.", least=1, most=1e6)
    batch_small: int = setting(64, "The batch size at 800x600.", least=1, most=4096)
    batch_large: int = setting(16, "The batch size at 3840x2160.", least=1, most=4096)
    workers: int = setting(0, "Loader threads for each GPU. 0: an equal share of the CPUs.", most=256)
    seconds: float = setting(10.0, "The time of each data set's test.", least=0.1, most=3600)

    def verify(self, where: str) -> None:
        if not self.sizes or not self.formats:
            raise ConfigError(f"{where}.sizes and {where}.formats each need at least one value")
