"""One node's part in `ingest`: its folder, and a loader for each GPU."""

import importlib.util
from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.storage import IngestSettings
from slurm_gpucheck.deep.fabric import ranks
from slurm_gpucheck.deep.fabric.rendezvous import Party
from slurm_gpucheck.deep.storage import images
from slurm_gpucheck.deep.storage.workspace import workspace
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system.locations import node_name


def run(config: Config, party: list[Any], path: str, table: dict[str, Any], **job: Any) -> dict[str, Any]:
    group, settings = Party(*party), IngestSettings(table)
    largest = max(images.most_bytes(size, settings.images) for size in settings.sizes)
    size = largest * max(1, len(job["gpus"][node_name()]))
    installed = bool(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"))
    with group.meet(job["seconds"] + 30) as meeting, workspace(path, group, meeting, size) as space:
        missing = "[ingest] loader is dali, but DALI is not installed" * (
            settings.loader == "dali" and not installed
        )
        states = meeting.exchange([space.problem or missing, installed])
        if any(problem for problem, _ in states):
            raise GpucheckError(space.problem or missing or "a partner could not start")
        dali = settings.loader != "torch" and all(has for _, has in states)  # like must be compared with like
        result = ranks.run(config, party, folder=str(space.folder), table=table, dali=dali, **job)
    return result | {"sees": space.sees, "in_memory": space.in_memory}
