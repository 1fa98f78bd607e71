"""One verdict from all sources: output, dumps, live samples, Slurm's record and the hooks' findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from slurm_gpucheck.history.model import Event
from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, RankFigures, RankGroup, State
from slurm_gpucheck.jobs.ended import record
from slurm_gpucheck.jobs.ended.dump_judge import Dumps, judge_dumps
from slurm_gpucheck.jobs.ended.first_failure import Failure, first_failure
from slurm_gpucheck.jobs.ended.gather import Gathered
from slurm_gpucheck.jobs.ended.log import Speaker
from slurm_gpucheck.jobs.ended.output import Output
from slurm_gpucheck.jobs.ended.signatures import AMBIGUOUS, Signatures
from slurm_gpucheck.jobs.ended.waiting import judge_waiting
from slurm_gpucheck.jobs.live.recorded import diagnose_samples
from slurm_gpucheck.jobs.wording import ranks_in_words
from slurm_gpucheck.slurm.model import JobDetails
from slurm_gpucheck.system import hostlist

_MOST_NOTES = 20


def judge(
    gathered: Gathered, signatures: Signatures, job: JobDetails | None = None, findings: Sequence[Event] = ()
) -> Diagnosis:
    nodes = hostlist.expand(job.nodes) if job else []
    output = Output(gathered.logs, signatures, job)
    dumps = Dumps(gathered.dumps)
    failure = first_failure(output)
    stall = _stall(output, dumps, gathered.unread_ranks)
    samples = diagnose_samples(gathered.samples) if gathered.samples else None

    if job and record.ended_well(job) and not output.own_exits:
        verdict = _of_a_completed_job(output, failure, gathered)
    else:
        slurm_fault = record.judge_slurm_fault(job, nodes) if job else None
        verdict = (
            _fault(failure, stall, record.judge_findings(findings), slurm_fault)
            or _first_known(samples, stall)
            or _without_a_fault(output, dumps, gathered, job)
        )

    evidence = [*verdict.evidence, *_other_evidence(verdict, output, findings, job)]
    unread = [*verdict.unread, *gathered.unread]
    if dumps.missing:
        unread.append(
            f"the flight-recorder dump of {ranks_in_words(dumps.missing)}: none of this run could be read"
        )
    if verdict.state is State.HEALTHY and gathered.unread:
        summary = f"{verdict.summary} But some files could not be read."
        verdict = replace(
            verdict, state=State.UNKNOWN, cause=Cause.UNKNOWN, confidence=Confidence.LOW, summary=summary
        )
    verdict = _with_ranks(verdict, output, stall)
    if nodes:
        verdict = replace(verdict, culprits=tuple(_among(nodes, verdict.culprits)))
    return replace(
        verdict,
        evidence=tuple(dict.fromkeys(evidence)),
        unread=tuple(unread),
        job=job.id if job else None,
        nodes=tuple(nodes) or verdict.nodes,
    )


def _among(nodes: Sequence[str], culprits: Sequence[Culprit]) -> Iterator[Culprit]:
    """Output is a user's text, so it cannot make a suspect of a node that the job did not have."""
    names = set(nodes)
    for culprit in culprits:
        yield culprit if culprit.node in names else replace(culprit, suspect_node=False)


def _stall(output: Output, dumps: Dumps, unread_ranks: set[int]) -> Diagnosis | None:
    """Dumps know more than the lines of ranks that waited, unless they can name no rank."""
    by_output, by_dumps = judge_waiting(output), judge_dumps(dumps, {*output.victims, *unread_ranks})
    if by_output is None or by_dumps is None:
        return by_output or by_dumps
    if by_output.culprits and not by_dumps.culprits and dumps.missing:
        return replace(by_output, groups=by_dumps.groups, ranks=by_dumps.ranks)
    return replace(by_dumps, state=State.FAILED)


def _fault(
    failure: Failure | None, stall: Diagnosis | None, found: Diagnosis | None, recorded: Diagnosis | None
) -> Diagnosis | None:
    """Chooses among the faults that the output prints, the hooks found and Slurm recorded."""
    printed = failure.diagnosis if failure else None
    if found and not (failure and _is_no_nodes_doing(failure)):
        return _with_rank_from(found, printed or stall)
    if failure is None:
        return recorded
    if recorded and recorded.cause is Cause.HOST:
        if failure.diagnosis.cause is Cause.HOST and not recorded.culprits:
            return printed  # it may name the node
        return recorded
    if recorded and failure.weight < AMBIGUOUS:
        return recorded
    if recorded and failure.weight == AMBIGUOUS:  # such as the rank that was killed for memory
        return replace(recorded, culprits=failure.diagnosis.culprits)
    if failure.diagnosis.cause is Cause.UNKNOWN and stall and stall.culprits:
        return stall
    return printed


def _is_no_nodes_doing(failure: Failure) -> bool:
    """A node's fault explains an ambiguous error, but not a KeyError or a full disk."""
    return failure.weight != AMBIGUOUS and failure.diagnosis.cause in (Cause.APPLICATION, Cause.STORAGE)


def _with_rank_from(found: Diagnosis, printed: Diagnosis | None) -> Diagnosis:
    """The hooks know the node, and the output may know the rank on it."""
    if printed is None:
        return found
    culprits = []
    for culprit in found.culprits:
        ranks = [each.rank for each in printed.culprits if each.node == culprit.node]
        culprits.append(replace(culprit, rank=ranks[0]) if len(ranks) == 1 else culprit)
    return replace(found, culprits=tuple(culprits), evidence=(f"By its output: {printed.summary}",))


def _first_known(*verdicts: Diagnosis | None) -> Diagnosis | None:
    """The first that names a culprit, else the first that shows trouble, else the first."""
    given = [verdict for verdict in verdicts if verdict]
    given.sort(key=lambda verdict: (not verdict.culprits, verdict.exit_code != 2))
    return given[0] if given else None


def _of_a_completed_job(output: Output, failure: Failure | None, gathered: Gathered) -> Diagnosis:
    """A script goes on after a program that crashed, so its exit code alone proves nothing."""
    crashed = [hit for hit in output.with_role("fault", "victim") if hit.in_traceback]
    if (crashed or output.with_role("timeout")) and not output.says_finished:
        lead = "Slurm has the job as completed, but its output ends in an error."
        if failure is None:
            return Diagnosis(State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, lead)
        summary = f"{lead} {failure.diagnosis.summary}"
        return replace(failure.diagnosis, summary=summary, confidence=Confidence.MEDIUM)
    if not gathered.logs:
        return Diagnosis(State.HEALTHY, Cause.NONE, Confidence.MEDIUM, "The job completed with exit code 0.")
    summary = "The job completed with exit code 0, and its output shows no error that ended it."
    return Diagnosis(State.HEALTHY, Cause.NONE, Confidence.HIGH, summary)


def _without_a_fault(output: Output, dumps: Dumps, gathered: Gathered, job: JobDetails | None) -> Diagnosis:
    if job:
        return record.judge_slurm_end(job)
    if stops := output.with_role("stopped"):
        stop = next((hit for hit in stops if output.row(hit).cause != "none"), stops[0])
        row = output.row(stop)
        state = State.UNKNOWN if row.cause == "none" else State.FAILED
        summary = f"The job {row.meaning or 'was stopped'}. Its output shows no fault before that."
        advice = (row.advice,) if row.advice else ()
        return Diagnosis(state, Cause(row.cause), Confidence.MEDIUM, summary, (), advice, (stop.text,))
    if ended := output.with_role("teardown") or output.exits:
        summary = "The job's processes were ended. The output does not say why, and singles out no rank."
        return Diagnosis(State.FAILED, Cause.UNKNOWN, Confidence.LOW, summary, evidence=(ended[0].text,))
    if output.says_finished:
        summary = "The output says that the work finished, and shows no error that ended it."
        return Diagnosis(State.HEALTHY, Cause.NONE, Confidence.MEDIUM, summary)
    if gathered.logs:
        summary = (
            "The output shows no failure, but no end either: the job may run on, hang or have been cut off."
        )
        advice = ("Give the job's id in place of its files, for Slurm's record or a look at its ranks.",)
        return Diagnosis(State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, summary, (), advice)
    if dumps.by_rank:
        summary = (
            "No rank waits in a collective, so the dumps show no hang. They cannot show another failure."
        )
        return Diagnosis(State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, summary)
    return Diagnosis(State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, "No output and no dump could be read.")


def _other_evidence(
    verdict: Diagnosis, output: Output, findings: Sequence[Event], job: JobDetails | None
) -> list[str]:
    notes = [record.record_in_words(job)] if job and job.nodes else []
    told = {(culprit.node, culprit.evidence) for culprit in verdict.culprits}
    for event in findings[:_MOST_NOTES]:
        if (event.node, f"{event.message} [{event.check}]") not in told:
            notes.append(f"A health check on {record.finding_in_words(event)}")
    blamed = {culprit.rank for culprit in verdict.culprits}
    misleading = {each.speaker.rank for each in output.exits if each.is_first and each.time is not None}
    if victims := [rank for rank in output.victims if rank in misleading - blamed]:
        notes.append(
            f"torchrun gives {ranks_in_words(victims)} as the root cause, which only waited or lost a peer."
        )
    outlived = {hit.signature: hit for hit in output.outlived}
    notes += [f"The job went on after an earlier error: {hit.text}" for hit in outlived.values()]
    return notes


def _with_ranks(verdict: Diagnosis, output: Output, stall: Diagnosis | None) -> Diagnosis:
    """Fills in the culprits' nodes, the groups of ranks and the cells of the heat map."""
    layout = output.layout
    culprits = []
    for culprit in verdict.culprits:
        known = layout.complete(Speaker(culprit.rank))
        if culprit.rank is not None:
            culprit = replace(culprit, node=culprit.node or known.node, device=culprit.device or known.device)
        culprits.append(culprit)
    groups = verdict.groups or (stall.groups if stall else ())
    if not groups and verdict.exit_code == 2:
        groups = _groups_by_last_word(output, {culprit.rank for culprit in culprits})
    groups = tuple(
        replace(
            group, nodes=group.nodes or tuple(sorted({layout.node_of(r) or "" for r in group.ranks} - {""}))
        )
        for group in groups
    )
    cells = verdict.ranks or (stall.ranks if stall else ()) or tuple(map(RankFigures, sorted(layout.ranks)))
    cells = tuple(replace(cell, node=cell.node or layout.node_of(cell.rank)) for cell in cells)
    return replace(verdict, culprits=tuple(culprits), groups=groups, ranks=cells)


def _groups_by_last_word(output: Output, blamed: set[int | None]) -> tuple[RankGroup, ...]:
    """Each rank by what it said first, or else by how it ended."""
    words: dict[int | None, str] = dict.fromkeys(output.layout.ranks, "reported nothing")
    for each in output.exits:
        if each.code == -15:
            words[each.speaker.rank] = "ended by SIGTERM"
        elif each.code < 0:
            words[each.speaker.rank] = f"ended by signal {-each.code}"
        else:
            words[each.speaker.rank] = f"exited with code {each.code}"
    for hit in reversed(output.with_role("victim", "timeout")):
        words[hit.speaker.rank] = "timed out waiting" if output.row(hit).role == "timeout" else "lost a peer"
    for hit in reversed(output.with_role("fault")):
        if hit.speaker.rank in blamed or hit.speaker.rank not in output.victims:
            words[hit.speaker.rank] = (
                f"reported {hit.fields.get('kind') or output.row(hit).meaning or hit.signature}"
            )
    alike = defaultdict(list)
    for rank in sorted(output.layout.ranks):
        alike[words[rank]].append(rank)
    groups = (RankGroup(tuple(ranks), description) for description, ranks in alike.items())
    return tuple(sorted(groups, key=lambda group: -len(group.ranks)))
