"""Every check with its mode and thresholds. `gpucheck checks` and the docs' reference both come from here."""

from typing import Any, NamedTuple

from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config, section_class
from slurm_gpucheck.config.schema import Section

# Name -> what it does, and the keys that it is judged by.
DEEP = {
    "fast": ("All the fast checks, with no debouncing.", ""),
    "memory": (
        "Moving inversions over 99% of free GPU memory.",
        "deep.peer_percent deep.corrected_ecc_limit",
    ),
    "compute": ("Checked matmuls in each precision, and the same work on every SM.", "deep.peer_percent"),
    "bandwidth": ("Verified copies in a GPU, to the host and between GPUs.", "deep.peer_percent"),
    "dcgm": ("`dcgmi diag`, judged by severity.", "deep.dcgm_level deep.dcgm_full_level"),
    "nccl": ("Verified collectives in a node, in pairs and across all nodes.", "scan.slow_percent"),
    "net": ("TCP throughput both ways and latency, for each NIC.", "scan.slow_percent"),
    "rdma": ("`ib_write_bw` both ways, for each rail.", "scan.slow_percent"),
    "rails": ("RoCE addresses, routes, ARP settings and MTUs, then real probes.", ""),
    "straggler": ("A pipeline through all nodes that names the source of a delay.", "scan.straggler_ms"),
    "train": ("A small transformer: falling loss, step time and equal results.", "scan.slow_percent"),
    "storage": ("fio from all nodes at once.", "storage.slow_percent"),
    "ingest": ("JPEGs from the file system into the GPUs.", "storage.slow_percent"),
}


class Entry(NamedTuple):
    name: str
    kind: str  # fast, site or deep
    mode: str
    thresholds: dict[str, Any]
    summary: str


def entries(config: Config) -> list[Entry]:
    from slurm_gpucheck.config.sweeper import SweeperSettings

    runner, suite = Runner(config), config.section(SweeperSettings).checks

    def value(key: str) -> Any:
        section: Section = config.section(section_class(key.partition(".")[0]))
        return getattr(section, key.partition(".")[2])

    return [
        *(
            Entry(
                name,
                "fast",
                runner.modes[name],
                {key: runner.options[name][key] for key in check.thresholds},
                check.summary,
            )
            for name, check in runner.checks.items()
        ),
        *(
            Entry(name, "site", site.mode, {"timeout_seconds": site.timeout_seconds}, " ".join(site.command))
            for name, site in config.commands.items()
        ),
        *(
            Entry(
                name,
                "deep",
                "sweeper" if name in suite else "on request",
                {key: value(key) for key in keys.split()},
                summary,
            )
            for name, (summary, keys) in DEEP.items()
        ),
    ]
