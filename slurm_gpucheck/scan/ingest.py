"""`ingest`: images from the file system into the GPUs of all nodes at once."""

from collections.abc import Mapping, Sequence
from typing import Any

from slurm_gpucheck.config.storage import IngestSettings, StorageSettings
from slurm_gpucheck.model.results import Measurement, Status
from slurm_gpucheck.scan import clients, torch_jobs
from slurm_gpucheck.scan.session import Session

CHECK = "ingest"
_SECONDS_AN_IMAGE = 0.1  # to write one


def run(session: Session) -> None:
    storage, settings = (
        clients.settings_of(session, StorageSettings),
        clients.settings_of(session, IngestSettings),
    )
    if not clients.has_path(session, CHECK, storage.path):
        return

    def launch(nodes: Sequence[str], **changes: Any) -> dict[str, Any]:
        sets = len(settings.sizes) * len(settings.formats)
        seconds = sets * (settings.seconds + settings.images * _SECONDS_AN_IMAGE)
        table = session.resolved[CHECK] | changes
        return torch_jobs.launch(session, [nodes], seconds, CHECK, work=CHECK, path=storage.path, table=table)

    def alone(node: str, figure: str) -> list[Measurement]:
        form, size = figure.split("_")[:2]
        answers = launch([node], formats=[form], sizes=[size])
        return [] if torch_jobs.trouble([node], answers) else _figures(answers[node].value["ranks"])

    for group in torch_jobs.groups(session, CHECK):
        if not (nodes := torch_jobs.with_torch(session, CHECK, [n for n in group if n in session.subjects])):
            continue
        session.progress(f"ingest: images from {storage.path} on {len(nodes)} node(s)")
        answers, values = launch(nodes), {}
        for node in nodes:
            if found := torch_jobs.trouble([node], answers):
                session.say([node], CHECK, Status.UNKNOWN, found[1])
            else:
                values[node] = answers[node].value
        if values:
            clients.remark_on_path(session, CHECK, storage.path, values)
            loader = next(iter(values.values()))["ranks"][0]["loader"]
            note = f" with {loader}" + (
                "" if session.surveys[nodes[0]].gpus else " (on CPUs: no GPU was tested)"
            )
            figures = {node: _figures(value["ranks"]) for node, value in values.items()}
            clients.judge(session, CHECK, figures, storage.slow_percent, alone, note)


def _figures(ranks: Sequence[Mapping[str, Any]]) -> list[Measurement]:
    return [
        Measurement(name + suffix, sum(rank["sets"][name][key] for rank in ranks) / scale, unit)
        for name in ranks[0]["sets"]
        for key, suffix, scale, unit in (("images", "", 1, "images/s"), ("bytes", "_bytes", 1e9, "GB/s"))
    ]
