"""The baseline files of NVIDIA's Bobber."""

from collections.abc import Iterator

from slurm_gpucheck.baseline.document import Entry
from slurm_gpucheck.baseline.model import ANY_PROFILE, Figure, Place

# Bobber's test -> its unit as ours, the factor between them, and its keys as our names.
_TESTS = {
    "bandwidth": ("GB/s", 1e9, {"read": "storage.total_read_1m", "write": "storage.total_write_1m"}),
    "125k_bandwidth": ("GB/s", 1e9, {"read": "storage.total_read_125k", "write": "storage.total_write_125k"}),
    "iops": ("IOPS", 1, {"read": "storage.total_read_4k", "write": "storage.total_write_4k"}),
    "nccl": ("GB/s", 1, {"max_bus_bw": "nccl.busbw"}),
    "dali": (
        "images/s",
        1,
        {
            "800x600 standard jpg": "ingest.total_jpeg_800x600",
            "3840x2160 standard jpg": "ingest.total_jpeg_3840x2160",
            "800x600 tfrecord": "ingest.total_tfrecord_800x600",
            "3840x2160 tfrecord": "ingest.total_tfrecord_3840x2160",
        },
    ),
}


def figures(systems: Entry) -> Iterator[tuple[Place, Figure]]:
    for system in systems.table().values():
        nodes = system.node_count()
        for test, results in system.table(_TESTS).items():
            unit, factor, names = _TESTS[test]
            for key, result in results.table(names).items():
                yield Place(ANY_PROFILE, nodes, names[key]), Figure(result.number() / factor, unit)
