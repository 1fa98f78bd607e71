"""The watch over running jobs. A job that prints costs one short step on one node in each quiet time."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from slurm_gpucheck.config.watch import WatchSettings
from slurm_gpucheck.jobs.live.watch_rules import Watched
from slurm_gpucheck.remote import codec
from slurm_gpucheck.sweeper import suspicion
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.job_visit import visit
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job

_DUTY = "watch"
_EVERY_SECONDS = 30.0
_VISITS_AT_ONCE, _VISITS_A_ROUND = 8, 64


@duty(_DUTY)
def watch_jobs(view: View) -> Job | None:
    settings = view.context.config.section(WatchSettings)
    every = min(_EVERY_SECONDS, 30 * settings.quiet_minutes)
    if not settings.enabled or not due_among(view, _DUTY, [""], every):
        return None
    return partial(_round, view.context, settings)


def _round(context: Context, settings: WatchSettings, stop: threading.Event) -> None:
    stored = context.archive.read(lambda history: history.notes(_DUTY), None)
    if stored is None:
        return  # it would report each hung job again in every round
    watched = {}
    for job in context.slurm.running_jobs():
        if job.node_count >= settings.min_nodes and job.start and suspicion.is_a_users(job):
            known = codec.decode(Watched, stored[job.id]) if job.id in stored else None
            watched[job.id] = (
                known if known and known.start == job.start else Watched.new(job.start, settings)
            )
    due = [job_id for job_id, each in watched.items() if each.next_visit <= context.now()]
    due = sorted(due, key=lambda job_id: watched[job_id].next_visit)[:_VISITS_A_ROUND]
    with ThreadPoolExecutor(_VISITS_AT_ONCE) as pool:
        visits = {job_id: pool.submit(visit, context, job_id, watched[job_id], stop) for job_id in due}
    changes: dict[str, object] = dict.fromkeys(stored.keys() - watched.keys())
    changes.update({job_id: codec.encode(each.result()) for job_id, each in visits.items()})
    if changes:
        context.archive.write(lambda history: history.note(_DUTY, changes))
