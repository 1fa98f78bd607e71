"""`gpucheck bundle`."""

import time
from pathlib import Path

import click

from slurm_gpucheck.cli.output import json_option, notice, print_json, print_line
from slurm_gpucheck.cli.settings import connect, load_config, open_history
from slurm_gpucheck.config import Config
from slurm_gpucheck.history.model import Evidence
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.system.files import write_bytes
from slurm_gpucheck.system.locations import node_name

_ABOUT_USERS = ("leftover-process", "mounts", "storage", "ingest", "adopted")


@click.command()
@click.argument("node")
@click.option("--output", "-o", type=Path, help="By default gpucheck-NODE-TIME.tar.gz.")
@json_option
def bundle(node: str, output: Path | None, as_json: bool) -> None:
    """Make one archive about NODE for a vendor's RMA. It works with the GPU, or the whole node, dead."""
    from slurm_gpucheck.checks.registry import all_checks
    from slurm_gpucheck.config.general import DEEP_CHECKS
    from slurm_gpucheck.review import bundle as packing

    config, history, now = load_config(), open_history(), time.time()
    readings, events = history.evidence(node), history.events(nodes=[node], limit=5000)
    try:
        readings.insert(0, _fresh(config, node, now))
    except GpucheckError as error:
        if not readings and not events:
            raise GpucheckError(
                f"the history has nothing on {node!r:.60}, and it cannot be read now: {error}"
            ) from None
        notice(f"from the history alone, as the node cannot be read now: {error}")
    checks = {*(name for name, check in all_checks().items() if check.built_in), *DEEP_CHECKS} - set(
        _ABOUT_USERS
    )
    files = packing.contents(
        node, history.gpus(node), readings, events, history.measurements(nodes=[node], limit=5000), checks
    )
    name = f"gpucheck-{node}-{time.strftime('%Y%m%d-%H%M%S')}"
    write_bytes(output := output or Path(f"{name}.tar.gz"), packing.archive(name, files, now))
    if as_json:
        print_json({"schema": SCHEMA, "node": node, "path": str(output.absolute()), "files": list(files)})
    else:
        print_line(output)


def _fresh(config: Config, node: str, now: float) -> Evidence:
    from slurm_gpucheck.deep import repair
    from slurm_gpucheck.remote.steps import Steps

    if node == node_name():
        return Evidence(now, node, "now", **repair.evidence(config))
    if not connect(config).node(node).answers:
        raise GpucheckError("it is down, or does not answer")
    answer = Steps(config).each([node], {"op": "evidence"}, 90)[node]
    if answer.problem:
        raise GpucheckError(answer.problem)
    return Evidence(now, node, "now", **answer.value)
