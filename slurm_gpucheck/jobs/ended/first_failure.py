"""The first failure in a job's output, told from the errors that followed from it."""

import re
from typing import NamedTuple

from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, State
from slurm_gpucheck.jobs.ended.log import Exit, Hit, Place, Speaker
from slurm_gpucheck.jobs.ended.output import Output, is_after
from slurm_gpucheck.jobs.ended.signatures import AMBIGUOUS, ANY_ERROR, CERTAIN, ECHO
from slurm_gpucheck.jobs.wording import advice_to_test, culprits_in_words
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system import hostlist


class Failure(NamedTuple):
    diagnosis: Diagnosis
    weight: int
    may_be_a_nodes: bool  # also if the output does not say which node's


def first_failure(output: Output) -> Failure | None:
    printed = _printed_faults(output)
    faults = [*printed, *_fatal_exits(output, printed)]
    if not faults and not output.with_role("timeout", "victim") and (last_word := output.last_word()):
        faults = [last_word]
    if not faults:
        return None
    teardown = output.first_places("teardown")
    late = {id(hit) for hit in printed if is_after(hit.place, teardown) and output.row(hit).weight < CERTAIN}
    early = [hit for hit in faults if id(hit) not in late]
    if any(output.row(hit).weight > ECHO for hit in early):
        faults = early
    first = min(faults, key=lambda hit: _precedence(hit, output))
    alike = [hit for hit in faults if _kind_of(hit) == _kind_of(first)]
    row = output.row(first)
    if row.cause == "network":
        culprits = _ends_of_failed_links(alike, output)
    else:
        culprits = _culprits(alike, faults, output)

    summary = f"The first failure was {row.meaning or first.signature}"
    if where := culprits_in_words(culprits):
        summary += f", at {where}."
    else:
        summary += "."
    if all(culprit.rank is None for culprit in culprits):
        summary += " The output does not single out a rank."
    advice = [row.advice] if row.advice else []
    if row.suspect_node:
        advice.append(advice_to_test(culprits))
    evidence = () if culprits else (first.text,)
    confidence = _confidence(first, output)
    diagnosis = Diagnosis(
        State.FAILED, Cause(row.cause), confidence, summary, culprits, tuple(advice), evidence
    )
    return Failure(diagnosis, row.weight, row.suspect_node)


def _precedence(hit: Hit, output: Output) -> tuple[int, bool, bool, Place]:
    """The heaviest first, then a known cause, then a line that peers do not print, then the earliest."""
    row = output.row(hit)
    return -row.weight, row.cause == "unknown", row.spreads, hit.place


def _kind_of(hit: Hit) -> tuple[str, str]:
    """Two exceptions are alike if they begin with the same words."""
    if "kind" not in hit.fields:
        return hit.signature, ""
    message = hit.text[hit.text.find(hit.fields["kind"]) :]
    return hit.signature, re.sub(r"\d+", "0", message)[:40]


def _confidence(first: Hit, output: Output) -> Confidence:
    row = output.row(first)
    if row.cause == "unknown" or (row.weight == AMBIGUOUS and row.suspect_node):
        return Confidence.LOW
    if row.weight >= CERTAIN or (row.weight == ANY_ERROR and first.in_traceback):
        return Confidence.HIGH
    return Confidence.MEDIUM


def first_exit(output: Output) -> Exit | None:
    """The process that ended first, unless it may have been one of those that only waited."""
    exits = output.own_exits
    named_first = [each for each in exits if each.is_first]
    timed = [each for each in named_first if each.time is not None]
    if timed:
        earliest = min(each.time or 0.0 for each in timed)
        candidates = [each for each in timed if each.time == earliest]
    elif named_first:
        candidates = named_first
    else:  # srun reports exits in batches, so its order does not tell tasks with the same code apart
        candidates = [each for each in exits if each.code == exits[0].code]
    if len({(each.speaker.rank, each.speaker.node) for each in candidates}) != 1:
        return None
    first = candidates[0]
    return None if first.speaker.rank in output.victims else first


def _printed_faults(output: Output) -> list[Hit]:
    """Without those that a process printed after it had lost a peer, or had been told to stop."""
    stopped, timeouts = output.first_places("stopped"), output.first_places("timeout")

    def follows_from_another(hit: Hit) -> bool:
        row, rank = output.row(hit), hit.speaker.rank
        if row.weight >= CERTAIN:
            return False
        if is_after(hit.place, stopped):
            return True
        if row.cause == "network":
            return False
        if row.cause == "unknown":  # the line that says why may come after it
            return rank in output.victims or (rank is None and bool(output.victim_speakers or timeouts))
        if rank is None:
            return is_after(hit.place, timeouts) or _wraps_a_lost_peer(hit, output)
        lost_at = output.victims.get(rank)
        return lost_at is not None and is_after(hit.place, {lost_at.file: lost_at})

    return [hit for hit in output.with_role("fault") if not follows_from_another(hit)]


def _wraps_a_lost_peer(hit: Hit, output: Output) -> bool:
    """Python prints the exception that was being handled just before the one that it led to."""
    return hit.is_chained and output.row(hit).weight == ANY_ERROR and hit.speaker in output.victim_speakers


def _fatal_exits(output: Output, printed: list[Hit]) -> list[Hit]:
    """Exits that the table knows, such as by SIGKILL, of processes that gave no reason of their own."""
    explained = {hit.speaker.rank for hit in printed} | output.victims.keys()
    explained.discard(None)
    timeouts = output.first_places("timeout")
    faults = []
    for each in output.own_exits:
        words = (
            f"process ended by signal {-each.code}"
            if each.code < 0
            else f"process ended with code {each.code}"
        )
        match = output.signatures.match(words)
        if not match or output.signatures.rows[match.name].role != "fault" or each.speaker.rank in explained:
            continue
        if each.speaker.rank is None and is_after(each.place, timeouts):
            continue
        faults.append(Hit(match.name, each.speaker, each.place, each.text, {}))
    return faults


def _culprits(alike: list[Hit], faults: list[Hit], output: Output) -> tuple[Culprit, ...]:
    first, row = alike[0], output.row(alike[0])
    ranked = {hit.speaker.rank: hit for hit in reversed(alike) if hit.speaker.rank is not None}
    processes = {hit.speaker.pid for hit in alike} - {None}
    if row.spreads and max(len(ranked), len(processes)) > 1:
        nodes = {hit.speaker.node for hit in alike} - {None}
        if len(nodes) > 1 or not row.suspect_node:
            return ()
        return tuple(Culprit(None, node, None, first.text, True) for node in nodes)
    if ranked:
        return tuple(
            _culprit(ranked[rank].speaker, ranked[rank].text, row.suspect_node) for rank in sorted(ranked)
        )
    if speaker := _rank_behind_unlabelled(alike, faults, output):
        device = first.speaker.device or speaker.device
        return (Culprit(speaker.rank, speaker.node, device, first.text, row.suspect_node),)
    by_node = {(node, hit.speaker.device): hit for hit in reversed(alike) for node in _nodes(hit)}
    return tuple(
        Culprit(None, node, device, hit.text, row.suspect_node)
        for (node, device), hit in sorted(by_node.items(), key=lambda item: item[1].place)
    )


def _rank_behind_unlabelled(alike: list[Hit], faults: list[Hit], output: Output) -> Speaker | None:
    """For a line with no rank: the one rank whose own error or exit goes with it."""
    row = output.row(alike[0])
    if row.cause == "host" or row.spreads:
        return None
    nodes = {hit.speaker.node for hit in alike} - {None}
    others = [hit for hit in faults if hit.speaker.rank is not None and output.row(hit).weight > ECHO]
    if not row.blames_speaker:  # Slurm gives the status of a lack of memory to all tasks of a node
        others = [hit for hit in others if hit.signature == "killed"]
    speakers = {
        hit.speaker.rank: hit.speaker for hit in others if not nodes or hit.speaker.node in {None, *nodes}
    }
    if speakers:
        return next(iter(speakers.values())) if len(speakers) == 1 else None
    ended = first_exit(output)
    if not row.blames_speaker or ended is None or output.has_unlabelled_victims:
        return None
    if ended.speaker.rank is None or (nodes and ended.speaker.node not in nodes):
        return None
    return ended.speaker


def _nodes(hit: Hit) -> list[str]:
    """Slurm's lines can hold a host list."""
    try:
        return hostlist.expand(hit.speaker.node or "")[:1024]
    except GpucheckError:
        return []


def _culprit(speaker: Speaker, evidence: str, suspect_node: bool) -> Culprit:
    return Culprit(speaker.rank, speaker.node, speaker.device, evidence, suspect_node)


def _ends_of_failed_links(alike: list[Hit], output: Output) -> tuple[Culprit, ...]:
    """A failed transfer has two ends. The end that all failed transfers share is the one to test."""
    suspect = output.row(alike[0]).suspect_node
    links: dict[frozenset[str], Hit] = {}
    for hit in alike:
        ends = [hit.speaker.node]
        if peer := hit.fields.get("peer"):
            ends.append(output.layout.node_at(peer) or peer)
        links.setdefault(frozenset(end for end in ends if end), hit)
    links.pop(frozenset(), None)
    ranks = {hit.speaker.rank for hit in alike} - {None}
    shared = frozenset.intersection(*links) if links else frozenset()
    if links and not any("peer" in hit.fields for hit in alike) and output.row(alike[0]).weight >= CERTAIN:
        shared = frozenset.union(*links)  # each node reported its own port
    culprits = []
    for end in sorted(shared):
        own = [hit for hit in alike if hit.speaker.node == end]
        if own:
            rank = own[0].speaker.rank if len(ranks) == 1 and len(shared) == 1 else None
            culprits.append(Culprit(rank, end, own[0].fields.get("device"), own[0].text, suspect))
        elif output.layout.node_at(end) and end != "localhost":
            culprits.append(Culprit(None, end, None, f"transfers to it failed: {alike[0].text}", suspect))
    if not links and len(ranks) == 1:
        hit = next(hit for hit in alike if hit.speaker.rank is not None)
        culprits.append(Culprit(hit.speaker.rank, None, hit.fields.get("device"), hit.text, suspect))
    return tuple(culprits)
