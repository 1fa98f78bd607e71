"""One visit of the watch to one running job: a glance, perhaps a diagnosis, and what follows from it."""

import threading
from dataclasses import replace

from slurm_gpucheck.config.watch import WatchSettings
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.jobs.diagnosis import Diagnosis, State
from slurm_gpucheck.jobs.live import watch_rules
from slurm_gpucheck.jobs.live.look import SPARE_SECONDS, steps_in
from slurm_gpucheck.jobs.live.running import diagnose_running
from slurm_gpucheck.jobs.live.tasks import Glance, GlanceAtJob
from slurm_gpucheck.jobs.live.watch_rules import Watched
from slurm_gpucheck.jobs.wording import culprits_in_words
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.remote.steps import Cancelled
from slurm_gpucheck.slurm.model import JobDetails
from slurm_gpucheck.sweeper import suspicion
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.system.hostlist import expand

_CONFIRM_SECONDS = 30.0  # between the two looks that must agree


def visit(context: Context, job_id: str, watched: Watched, stop: threading.Event) -> Watched:
    """Returns what to remember of the job. One that cannot be read is left alone."""
    settings = context.config.section(WatchSettings)
    try:
        job = context.slurm.job_details(job_id)
        if job and job.state == "running":
            return _Visit(context, settings, job, stop).make(watched)
    except Cancelled:
        return watched
    except GpucheckError as error:
        log.warning("the watch could not finish with job %s: %s", job_id, error)
    except Exception:  # one job's odd samples must not end the watch over the others
        log.exception("the watch failed on job %s", job_id)
    return replace(watched, next_visit=context.now() + 60 * settings.quiet_minutes)


class _Visit:
    def __init__(
        self, context: Context, settings: WatchSettings, job: JobDetails, stop: threading.Event
    ) -> None:
        self.context, self.settings, self.job, self.stop = context, settings, job, stop
        self.quiet_time = 60 * settings.quiet_minutes

    def make(self, watched: Watched) -> Watched:
        glance, now = self._glance(), self.context.now()
        wait = watch_rules.seconds_until_look(watched, glance, now, self.settings)
        if wait > 0:
            return replace(watched, next_visit=now + wait)
        watched = replace(watched, last_look=now, next_visit=now + self.quiet_time)
        first = self._diagnose(ras="never")
        if watch_rules.looks_hung(first):
            hung_since = watched.hung_since or now
            watched = replace(watched, hung_since=hung_since)
            if not watch_rules.has_stalled_long_enough(hung_since, glance, now, self.settings):
                return watched
            return self._act(watched, first, watch_rules.wants_requeue(self.job, glance, self.settings))
        if first.state is State.SLOW and first.suspect_nodes:
            return self._act(replace(watched, hung_since=None), first, wants_requeue=False)
        return replace(watched, hung_since=None, reported="")

    def _act(self, watched: Watched, first: Diagnosis, wants_requeue: bool) -> Watched:
        """A finding is reported once. A requeue that a pause held back is made up for later."""
        is_news = watched.reported != first.state.value
        if not is_news and (not wants_requeue or self._obstacle(first)):
            return watched
        if self.stop.wait(min(_CONFIRM_SECONDS, self.quiet_time / 4)):
            return watched
        second = self._diagnose()
        if not watch_rules.agree(first, second):
            return replace(watched, hung_since=None)
        obstacle = self._obstacle(second) if wants_requeue else ""
        if is_news:
            self._report(second, obstacle)
        if wants_requeue and not obstacle:
            self._requeue(second)
        return replace(watched, reported=second.state.value)

    def _glance(self) -> Glance:
        """A first node that gives no answer is a reason to look at all of them."""
        node = self.job.batch_host or expand(self.job.nodes)[0]
        steps = steps_in(self.job, self.context.config, self.stop)
        answer = steps.each([node], GlanceAtJob(self.job.id), SPARE_SECONDS)[node]
        return answer.value or Glance(None, has_written=False, asks_for_requeue=False)

    def _diagnose(self, ras: str | None = None) -> Diagnosis:
        config, slurm = self.context.config, self.context.slurm
        return diagnose_running(self.job.id, config=config, slurm=slurm, ras=ras, stop=self.stop)

    def _obstacle(self, diagnosis: Diagnosis) -> str:
        at = self.context.fresh_situation()
        if not all(map(at.may_intervene, expand(self.job.nodes))):
            return "gpucheck is paused or only observes"
        return watch_rules.obstacle_to_requeue(self.job, diagnosis, self.settings)

    def _report(self, diagnosis: Diagnosis, obstacle: str) -> None:
        context, job = self.context, self.job
        found = suspicion.suspicions_in(diagnosis, job.id, job.uid)
        suspicion.keep_for_test(context, [each.node for each in found])
        context.monitor.diagnosed(diagnosis.state.value, diagnosis.cause.value)
        if diagnosis.state is State.HUNG:
            text = diagnosis.summary + (f" It is not requeued, as {obstacle}." if obstacle else "")
            self._tell(Kind.JOB_HUNG, text, diagnosis)
            context.slurm.set_admin_comment(job.id, one_line(f"gpucheck: hung: {diagnosis.summary}", 300))
        suspicion.record(context, found)

    def _requeue(self, diagnosis: Diagnosis) -> None:
        current = self.context.slurm.job_details(self.job.id)
        if current and (current.state, current.start) == ("running", self.job.start):
            self.context.check_lease()
            self.context.slurm.requeue(self.job.id)
            self._tell(Kind.JOB_REQUEUED, f"It was hung. This is restart {self.job.restarts + 1}.", diagnosis)

    def _tell(self, kind: Kind, text: str, diagnosis: Diagnosis) -> None:
        job, context = self.job, self.context
        message = one_line(f"job {job.id} of {suspicion.user_name(job.uid)}: {text}", 500)
        culprits = (f"{culprits_in_words([each])}: {each.evidence}" for each in diagnosis.culprits[:8])
        evidence = tuple(one_line(line, 300) for line in (*culprits, *diagnosis.evidence[:8]))
        context.archive.keep({}, Event(context.now(), "", kind, message, job=job.id, evidence=evidence))
        log.info("%s: %s", kind, message)
        context.monitor.notify(kind.value, [], None, message)
