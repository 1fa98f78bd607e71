"""A hook's verdict as Prometheus metrics, for node_exporter's textfile collector.

Written without prometheus_client, whose import alone would double a prolog.
"""

import os
import sys
import time
from collections.abc import Iterator

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.operations import MetricsSettings
from slurm_gpucheck.model.results import Report, Status
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.system.files import write_atomically


def write_textfile(config: Config, report: Report, phase: str, seconds: float) -> None:
    """Replaces this node's file. A failure is logged, and never changes the hook's verdict."""
    path = f"{config.section(MetricsSettings).folder}/gpucheck-node-{os.path.basename(report.node)}.prom"
    try:
        publish(path, "".join(_lines(report, phase, seconds)))
    except OSError as error:
        print(f"gpucheck: metrics not written to {path}: {error.strerror}", file=sys.stderr)


def publish(path: str, text: str) -> None:
    """Readable by all, whatever the umask: node_exporter does not run as root."""
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o755)
    write_atomically(path, text)
    os.chmod(path, 0o644)


def _lines(report: Report, phase: str, seconds: float) -> Iterator[str]:
    def gauge(name: str, meaning: str, samples: dict[str, float]) -> Iterator[str]:
        yield f"# HELP gpucheck_{name} {meaning}\n# TYPE gpucheck_{name} gauge\n"
        for labels, value in samples.items():
            yield f"gpucheck_{name}{{{_labels(node=report.node)}{labels}}} {value}\n"

    verdicts = [status for status in Status if status is not Status.SKIP]
    yield from gauge(
        "hook_status",
        "1 for the verdict of the last hook.",
        {f",{_labels(status=status)}": int(status is report.status) for status in verdicts},
    )
    yield from gauge(
        "hook_finding",
        "1 for each finding of the last hook that is not a pass.",
        {
            f",{_labels(check=f.check, status=f.status, action=f.action, device=f.device or '')}": 1
            for f in report.findings
            if f.status not in (Status.PASS, Status.SKIP)
        },
    )
    yield from gauge(
        "hook_duration_seconds", "How long the last hook took.", {f",{_labels(phase=phase)}": seconds}
    )
    yield from gauge("hook_last_run_timestamp_seconds", "When the last hook ran.", {"": time.time()})


def _labels(**values: object) -> str:
    def quoted(value: object) -> str:
        return one_line(str(value), 200).replace("\\", "\\\\").replace('"', '\\"')

    return ",".join(f'{name}="{quoted(value)}"' for name, value in values.items())
