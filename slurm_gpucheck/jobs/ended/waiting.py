"""Output in which ranks only wait: the one at fault is the one that is behind, differs or is silent."""

from collections import Counter
from collections.abc import Mapping

from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, State
from slurm_gpucheck.jobs.ended.first_failure import first_exit
from slurm_gpucheck.jobs.ended.log import Hit, Speaker
from slurm_gpucheck.jobs.ended.output import Output
from slurm_gpucheck.jobs.wording import RECORDER_ADVICE, are_few, culprits_in_words, ranks_in_words

_SAME_SIZE_EVERYWHERE = ("ALLREDUCE", "BROADCAST")
_MOST_RANKS_IN_AN_EXCERPT = 6
_LOOK_AT_IT = "Find out what it was doing, such as loading data or taking a branch of its own."


def judge_waiting(output: Output) -> Diagnosis | None:
    """For output with no fault in it. None if it has no sign of trouble either."""
    timeouts, lost = output.with_role("timeout"), output.with_role("victim")
    if timeouts:
        named = (
            _absent(output, timeouts) or _idle(output) or _odd_one_out(output, timeouts) or _silent(output)
        )
        return named or _nobody(timeouts, "timed out in a collective", RECORDER_ADVICE)
    ended = first_exit(output)
    if ended and _is_no_victim(ended.speaker, output):
        culprit = Culprit(ended.speaker.rank, ended.speaker.node, ended.speaker.device, ended.text)
        summary = f"The first to end was {culprits_in_words([culprit])}. The output does not say why."
        advice = "Read that process's last lines. PyTorch's @record around main() keeps a rank's error."
        return Diagnosis(State.FAILED, Cause.UNKNOWN, Confidence.LOW, summary, (culprit,), (advice,))
    if lost:
        advice = "Look for an earlier error in the output of every node, and give all of it to this command."
        return _silent(output) or _nobody(lost, "lost a peer or gave up on it", advice)
    if output.own_exits:
        summary = "Processes ended with an error. The output says neither why, nor which was first."
        return Diagnosis(
            State.FAILED, Cause.UNKNOWN, Confidence.LOW, summary, evidence=(output.own_exits[0].text,)
        )
    return None


def _is_no_victim(speaker: Speaker, output: Output) -> bool:
    if speaker.rank is None:
        return speaker.node is not None and not output.with_role("victim")
    with_an_echo = {hit.speaker.rank for hit in output.with_role("fault") if output.row(hit).spreads}
    if speaker.rank in with_an_echo and len(with_an_echo) > 1:
        return False
    return not output.has_unlabelled_victims


def _nobody(hits: list[Hit], what: str, advice: str) -> Diagnosis:
    ranks = [hit.speaker.rank for hit in hits if hit.speaker.rank is not None]
    who = ranks_in_words(ranks).capitalize() if ranks else "A process"
    summary = f"{who} {what}. Only victims print that, and the output does not single out the rank at fault."
    return Diagnosis(State.FAILED, Cause.UNKNOWN, Confidence.LOW, summary, (), (advice,), (hits[0].text,))


def _naming(
    output: Output, evidence: Mapping[int, str], cause: Cause, confidence: Confidence, what: str, advice: str
) -> Diagnosis:
    culprits = []
    for rank, text in sorted(evidence.items()):
        speaker = output.layout.complete(Speaker(rank))
        culprits.append(Culprit(rank, speaker.node, speaker.device, text, cause is Cause.UNKNOWN))
    summary = f"The job stopped at {culprits_in_words(culprits)}, which {what}."
    return Diagnosis(State.FAILED, cause, confidence, summary, tuple(culprits), (advice,))


def _absent(output: Output, timeouts: list[Hit]) -> Diagnosis | None:
    """A monitored barrier names the ranks that did not come, and so does JAX."""
    evidence = {
        int(rank): f"its peers name it as absent: {hit.text}"
        for hit in reversed(timeouts)
        for rank in hit.fields.get("absent", "").split(",")
        if rank.strip().isdecimal()
    }
    if not evidence:
        return None
    what = "missed a barrier or a heartbeat"
    return _naming(output, evidence, Cause.UNKNOWN, Confidence.HIGH, what, _LOOK_AT_IT)


def _waiting_ranks(output: Output) -> set[int]:
    by_counts = (
        rank
        for group in output.counts.values()
        for rank, (launched, done) in group.items()
        if launched > done
    )
    return {*output.victims, *by_counts}


def _idle(output: Output) -> Diagnosis | None:
    """A rank that answers the call for dumps is alive, and says how far it has come."""
    waiting = _waiting_ranks(output)
    evidence = {}
    for group in output.counts.values():
        awaited = min((done + 1 for launched, done in group.values() if launched > done), default=0)
        idle = {
            rank: launched
            for rank, (launched, _) in group.items()
            if launched < awaited and rank not in waiting
        }
        if are_few(len(idle), len(group)):
            for rank, launched in idle.items():
                evidence[rank] = (
                    f"it had launched {max(0, launched)} collectives, and its peers waited in #{awaited}"
                )
    if not evidence:
        return None
    what = "never called the collective in which the others timed out"
    return _naming(output, evidence, Cause.APPLICATION, Confidence.HIGH, what, _LOOK_AT_IT)


def _odd_one_out(output: Output, timeouts: list[Hit]) -> Diagnosis | None:
    """Among ranks of one group that all timed out: those in another collective, or in an earlier one."""
    waits = {
        h.speaker.rank: h.fields for h in timeouts if h.speaker.rank is not None and "sequence" in h.fields
    }
    is_one_group = all(fields.get("rank_in_group") == str(rank) for rank, fields in waits.items())
    if len(waits) < 3 or not is_one_group or len(output.counts) > 1 or _silent_ranks(output):
        return None
    if any(fields["operation"] in ("SEND", "RECV", "COALESCED") for fields in waits.values()):
        return None
    calls = {rank: (int(fields["sequence"]), _call(fields)) for rank, fields in waits.items()}
    (usual_number, usual_call), _ = Counter(calls.values()).most_common(1)[0]
    odd = {rank: call for rank, call in calls.items() if call != (usual_number, usual_call)}
    if not are_few(len(odd), len(calls)) or any(number > usual_number for number, _ in odd.values()):
        return None
    evidence = {
        rank: f"it timed out in #{number}, {call}, and its peers in #{usual_number}, {usual_call}"
        for rank, (number, call) in odd.items()
    }
    if all(number == usual_number for number, _ in odd.values()):
        advice = "Make every rank call the same collectives, in the same order and with the same shapes."
        return _naming(
            output, evidence, Cause.APPLICATION, Confidence.HIGH, "called another collective", advice
        )
    what = "did not finish a collective that the others had finished"
    return _naming(output, evidence, Cause.UNKNOWN, Confidence.LOW, what, RECORDER_ADVICE)


def _call(fields: Mapping[str, str]) -> str:
    if fields["operation"] in _SAME_SIZE_EVERYWHERE and "size" in fields:
        return f"{fields['operation']} of {fields['size']}"
    return fields["operation"]


def _silent_ranks(output: Output) -> set[int]:
    """A gap among the ranks counts only if the output is whole, and no excerpt.

    A launcher's report shows that, and so do the lines of many ranks.
    """
    layout = output.layout
    known = set(layout.ranks)
    if output.exits or layout.stated_size or len(known) > _MOST_RANKS_IN_AN_EXCERPT:
        size = max(layout.stated_size, max(known, default=-1) + 1)
        known.update(range(min(size, 2 * len(known) + 2)))  # beyond that, too many are silent anyway
    return known - _waiting_ranks(output)


def _silent(output: Output) -> Diagnosis | None:
    silent, waiting = _silent_ranks(output), _waiting_ranks(output)
    lines = output.with_role("timeout", "victim")
    if any(hit.signature in output.skipped for hit in lines):
        return None
    if not are_few(len(silent), len(silent) + len(waiting)):
        return None
    timed_out = {hit.speaker.rank for hit in output.with_role("timeout")}
    if not timed_out and len(waiting) < 2:
        return None
    # A launcher ends the others at the first exit, often before they have printed their own errors.
    if not timed_out and silent & {each.speaker.rank for each in output.exits if each.code == -15}:
        return None
    evidence = dict.fromkeys(
        silent, f"it reported nothing while {ranks_in_words(waiting)} waited or lost a peer"
    )
    confidence = Confidence.MEDIUM if len(silent) == 1 and len(waiting) > 2 else Confidence.LOW
    what = "stayed silent while the others waited"
    return _naming(output, evidence, Cause.UNKNOWN, confidence, what, RECORDER_ADVICE)
