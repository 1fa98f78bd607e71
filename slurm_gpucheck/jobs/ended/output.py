"""All of a job's output as one body of evidence, without the errors that the job outlived."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, cached_property

from slurm_gpucheck.config.job_diagnosis import SignatureSettings
from slurm_gpucheck.jobs.ended.layout import Layout
from slurm_gpucheck.jobs.ended.log import Exit, Hit, Log, Place, Speaker
from slurm_gpucheck.jobs.ended.log_reader import STEPS_THAT_SHOW_LIFE
from slurm_gpucheck.jobs.ended.signatures import HARDWARE, Signatures
from slurm_gpucheck.slurm.model import JobDetails
from slurm_gpucheck.system.hostlist import expand

_STATES_OF_A_RUN_THAT_ENDED_BY_ITSELF = ("failed", "completed", "out_of_memory", "timeout")
_BYTES_AFTER_A_LAST_LINE = 600  # the line itself, and what a script prints on its way out
_CODES_OF_A_SHELL = (126, 127)  # it could not run a command, or not find it
_SIGTERM = -15
_SIGKILL = -9
_SECONDS_TO_NOTICE = 5.0  # torchrun reports ranks that died together within this time


class Output:
    def __init__(
        self, logs: Mapping[int, Log], signatures: Signatures, job: JobDetails | None = None
    ) -> None:
        self.signatures = signatures
        if job and job.restarts and _final_state(job) in _STATES_OF_A_RUN_THAT_ENDED_BY_ITSELF:
            logs = {file: log.of_the_last_run() for file, log in logs.items()}
        self.layout = Layout(
            logs.values(), expand(job.nodes) if job else (), bool(job and job.has_released_nodes)
        )
        self.skipped = {name for log in logs.values() for name in log.skipped}
        self._terminated_pids = {pid for log in logs.values() for pid in log.terminated_pids}
        complete = cache(self.layout.complete)
        hits = [hit._replace(speaker=complete(hit.speaker)) for log in logs.values() for hit in log.hits]
        exits = [each._replace(speaker=complete(each.speaker)) for log in logs.values() for each in log.exits]

        self._last_steps = {file: log.steps for file, log in logs.items()}
        self.says_finished = any(self.row(h).role == "finished" and self._is_last(h.place) for h in hits)
        hits = [hit for hit in hits if self.row(hit).role != "finished"]
        places = [hit.place for hit in hits] + [each.place for each in exits]
        if not self.says_finished and not any(map(self._is_last, places)):
            # Buffered lines of progress can follow the job's death, so go back to its last exit.
            self._last_steps |= {each.place.file: each.place.steps for each in exits}
        self.exits = [each for each in exits if self._is_last(each.place)]
        self.hits = [hit for hit in hits if self._is_last(hit.place)]
        stopped = self.first_places("stopped")  # from there on, ranks lose each other for no fault
        self.hits = [h for h in self.hits if self.row(h).role != "victim" or not is_after(h.place, stopped)]
        earlier = [hit for hit in hits if not self._is_last(hit.place) and self.row(hit).role == "fault"]
        if fatal := self._fatal_after_all(earlier, _final_state(job)):
            self.hits = sorted([fatal, *self.hits], key=lambda hit: hit.place)
        self._sizes = {file: log.size for file, log in logs.items()}
        self.outlived = [hit for hit in earlier if hit is not fatal]

    def row(self, hit: Hit) -> SignatureSettings:
        return self.signatures.rows[hit.signature]

    def with_role(self, *roles: str) -> list[Hit]:
        names = {name for name, row in self.signatures.rows.items() if row.role in roles}
        return [hit for hit in self.hits if hit.signature in names]

    def last_word(self) -> Hit | None:
        """An error that a script goes on after, if its file ends with it or a shell's exit code fits it."""
        shell_gave_up = any(each.code in _CODES_OF_A_SHELL for each in self.own_exits)
        for hit in reversed(self.with_role("last")):
            if shell_gave_up or self._sizes[hit.place.file] - hit.place.offset <= _BYTES_AFTER_A_LAST_LINE:
                return hit
        return None

    def first_places(self, *roles: str) -> dict[int, Place]:
        """For each file, where its first line of these roles stands."""
        return {hit.place.file: hit.place for hit in reversed(self.with_role(*roles))}

    @cached_property
    def victims(self) -> dict[int, Place]:
        """The ranks that waited for another or lost it, with where each first said so."""
        said = reversed(self.with_role("victim", "timeout"))
        return {hit.speaker.rank: hit.place for hit in said if hit.speaker.rank is not None}

    @cached_property
    def counts(self) -> dict[str, dict[int, tuple[int, int]]]:
        """By group and rank: the last collective that it launched, and the last that it finished."""
        groups: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
        for hit in self.with_role("counts"):
            if hit.speaker.rank is not None and "enqueued" in hit.fields and "completed" in hit.fields:
                counts = (int(hit.fields["enqueued"]), int(hit.fields["completed"]))
                groups[hit.fields.get("group", "0")].setdefault(hit.speaker.rank, counts)
        return groups

    @cached_property
    def victim_speakers(self) -> set[Speaker]:
        return {hit.speaker for hit in self.with_role("victim")}

    @cached_property
    def has_unlabelled_victims(self) -> bool:
        """Then any rank may be a victim."""
        return any(hit.speaker.rank is None for hit in self.with_role("victim", "timeout"))

    @cached_property
    def own_exits(self) -> list[Exit]:
        """The exits that no launcher and no Slurm brought about."""
        stopped, teardown = self.first_places("stopped"), self.first_places("teardown")
        first_time = min((each.time for each in self.exits if each.time is not None), default=0.0)
        first_exits = {each.place.file: each.place for each in reversed(self.exits)}

        def was_ended_by_others(each: Exit) -> bool:
            if each.code == _SIGTERM or is_after(each.place, stopped):
                return True
            if each.code != _SIGKILL or each.is_first:
                return each.speaker.pid in self._terminated_pids and not each.is_first
            if each.time is not None:
                return (
                    each.speaker.pid in self._terminated_pids or each.time > first_time + _SECONDS_TO_NOTICE
                )
            return is_after(each.place, teardown) and is_after(each.place, first_exits)

        return [each for each in self.exits if not was_ended_by_others(each)]

    def _is_last(self, place: Place) -> bool:
        """Whether the job took no steps to speak of after this line."""
        return self._last_steps[place.file] - place.steps < STEPS_THAT_SHOW_LIFE

    def _fatal_after_all(self, earlier: list[Hit], slurm_state: str | None) -> Hit | None:
        """Python flushes its buffered progress after the traceback, so an error can seem outlived."""
        is_last_word = not (self.hits or self.exits or self.says_finished or slurm_state)
        of_hardware = [hit for hit in earlier if self.row(hit).weight == HARDWARE and _is_a_report(hit)]
        if is_last_word and of_hardware:  # no process survives one
            return of_hardware[-1]
        if self.with_role("fault", "timeout"):
            return None
        failed = [each for each in self.own_exits if each.code > 0]
        if not failed and (self.exits or slurm_state != "failed"):
            return None
        ranks = {each.speaker.rank for each in failed} - self.victims.keys()
        for hit in reversed(earlier):
            rank = hit.speaker.rank
            if rank is not None and rank in ranks:
                return hit
            if hit.in_traceback and (rank is None or not failed):
                return hit
        return None


def _is_a_report(hit: Hit) -> bool:
    """Not a sentence that a job printed among its results."""
    return hit.in_traceback or hit.speaker.rank is not None or hit.speaker.node is not None


def _final_state(job: JobDetails | None) -> str | None:
    if job is None:
        return None
    return "failed" if job.state == "completing" and job.exit_code else job.state


def is_after(place: Place, marks: Mapping[int, Place]) -> bool:
    """Lines of different files have no order."""
    return place.file in marks and place > marks[place.file]
