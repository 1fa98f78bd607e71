"""From the nodes' samples to a diagnosis. It is pure: the same samples give the same answer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Diagnosis, RankFigures, RankGroup, State
from slurm_gpucheck.jobs.live.faults import stated_fault
from slurm_gpucheck.jobs.live.lag import lag
from slurm_gpucheck.jobs.live.ras import RasReport
from slurm_gpucheck.jobs.live.roles import GpuState, Member, Role
from slurm_gpucheck.jobs.live.samples import Doing, NodeSample
from slurm_gpucheck.jobs.live.scene import Scene, Verdict, named_which, weight, worlds
from slurm_gpucheck.jobs.live.stall import stall
from slurm_gpucheck.jobs.wording import ranks_in_words
from slurm_gpucheck.model.text import number, one_line, span
from slurm_gpucheck.system.hostlist import fold, natural_order

_WORST_FIRST = (State.HUNG, State.SLOW, State.HEALTHY, State.UNKNOWN)
_LONGEST_SILENT_SPIN = 1800.0
_NAPPING_SHARE = 0.9
_NO_RANKS = Verdict(State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, "No process of the job was found.")


def judge(
    nodes: Sequence[NodeSample],
    silent_nodes: Mapping[str, str] | None = None,
    ras: RasReport | None = None,
    failed_nodes: Mapping[str, str] | None = None,
) -> Diagnosis:
    """`silent_nodes` gave no answer, and on `failed_nodes` our task failed. Each has its reason."""
    programs = worlds(nodes) or [[]]
    main_weight = weight(programs[0])
    scenes = [
        Scene(nodes, members, silent_nodes or {}, failed_nodes or {}, ras)
        for members in programs
        if weight(members) == main_weight
    ]
    judged = [(_verdict(scene), scene) for scene in scenes]
    verdict, scene = min(judged, key=lambda pair: _WORST_FIRST.index(pair[0].state))
    evidence = list(_evidence(scene))
    if len(programs) > 1:
        evidence.append(
            f"Of the job's {len(programs)} programs, this is about {scene.members[0].sample.program}."
        )
    return Diagnosis(
        verdict.state,
        verdict.cause,
        verdict.confidence,
        verdict.summary,
        verdict.culprits,
        verdict.advice,
        evidence=tuple(evidence),
        groups=_groups(scene),
        ranks=tuple(RankFigures(m.rank, m.node, m.device, _figures(m)) for m in scene.members),
        unread=tuple(_unread(scene)),
        missing_ranks=tuple(scene.missing_ranks()),
    )


def _verdict(scene: Scene) -> Verdict:
    if not scene.members:
        return _NO_RANKS
    verdict = stated_fault(scene)
    if verdict is None and scene.most_wait:
        verdict = stall(scene)
    return verdict or lag(scene) or _nothing_wrong(scene)


def _nothing_wrong(scene: Scene) -> Verdict:
    if scene.unseen_nodes:
        summary = f"The ranks that were seen show no fault, but {fold(scene.unseen_nodes)} could not be read."
        return Verdict(State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, summary)
    if scene.output_grew or scene.moves_rdma or scene.having(Role.WORKS, Role.WRITES, Role.READS):
        proven = scene.output_grew or any(map(_gets_somewhere, scene.members))
        if not proven and (sleepers := _asleep_beside_pollers(scene)):
            summary = f"Nothing shows progress. Beside {named_which(sleepers)} sleeps, the others only poll."
            advice = ("They may wait for it through files, or be idle on purpose. Look again in a minute.",)
            return Verdict(State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, summary, (), advice)
        confidence = Confidence.HIGH if proven else Confidence.MEDIUM
        return Verdict(State.HEALTHY, Cause.NONE, confidence, "The job works, and no rank lags.")
    busy = scene.working or scene.having(Role.SPINS) or any(m.sample.cpu_percent >= 15 for m in scene.members)
    if busy and not scene.quiet_for(_LONGEST_SILENT_SPIN):
        summary = "The ranks are busy, and none stands out. A wait that spins would look the same."
        return Verdict(State.HEALTHY, Cause.NONE, Confidence.LOW, summary)
    if busy:
        summary = "The ranks are busy but have long been silent. They may compute, or spin in a wait."
    else:
        summary = "The job does nothing, but no rank is known to wait for another. It may be idle on purpose."
    return Verdict(
        State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, summary, (), ("Look again in a few minutes.",)
    )


def _asleep_beside_pollers(scene: Scene) -> list[Member]:
    only_poll = all(m.role is Role.WORKS and m.share(Doing.TIMER) >= _NAPPING_SHARE for m in scene.working)
    return scene.having(Role.AWAY) if only_poll and not scene.moves_rdma else []


def _gets_somewhere(member: Member) -> bool:
    """A rank that only polls for something moves too."""
    return member.gpu_state is GpuState.WORKS or bool(member.sample.tcp_rate) or member.role is Role.WRITES


def _groups(scene: Scene) -> tuple[RankGroup, ...]:
    """The largest first."""
    alike: dict[str, list[Member]] = defaultdict(list)
    for member in scene.members:
        alike[member.description].append(member)
    groups = [
        RankGroup(
            tuple(member.rank for member in members),
            description,
            tuple(sorted({member.node for member in members if member.node}, key=natural_order)),
        )
        for description, members in alike.items()
    ]
    if missing := scene.missing_ranks():
        groups.append(RankGroup(tuple(missing), "was not found"))
    return tuple(sorted(groups, key=lambda group: (-len(group.ranks), group.ranks[0])))


def _figures(member: Member) -> dict[str, float]:
    sample, gpu = member.sample, member.gpu
    figures: dict[str, float | None] = {
        "CPU (%)": sample.cpu_percent,
        "Main thread running (%)": 100 * member.share(Doing.RUNNING),
        "Files (MB/s)": (sample.read_rate + sample.write_rate) / 1e6,
        "TCP (MB/s)": _megabytes(sample.tcp_rate),
    }
    if gpu:
        figures["GPU power (W)"] = gpu.watts
        figures["GPU memory busy (%)"] = gpu.memory_percent
        figures["GPU SMs busy (%)"] = gpu.sm_percent
        figures["GPU clock (MHz)"] = gpu.clock_mhz
        figures[f"{gpu.link_name} (MB/s)"] = _megabytes(gpu.link_rate)
    return {title: round(value, 2) for title, value in figures.items() if value is not None}


def _megabytes(rate: float | None) -> float | None:
    return None if rate is None else rate / 1e6


def _evidence(scene: Scene) -> Iterator[str]:
    if scene.output_grew:
        yield f"Its output grew during the {scene.seconds:.0f} s of the look."
    elif scene.quiet_seconds is not None:
        yield f"Its output has been silent for {span(scene.quiet_seconds)}."
    gpus = [member.gpu for member in scene.members if member.gpu]
    links = "xGMI" if gpus and gpus[0].link_name == "xGMI" else "NVLink"  # a user's text is no format
    columns = {
        "{}% busy": [gpu.busy_percent for gpu in gpus],
        "memory {}%": [gpu.memory_percent for gpu in gpus],
        "SMs {}%": [gpu.sm_percent for gpu in gpus],
        "{} W": [gpu.watts for gpu in gpus],
        links + " {} MB/s": [_megabytes(gpu.link_rate) for gpu in gpus],
    }
    known = {form: [value for value in values if value is not None] for form, values in columns.items()}
    if medians := [form.format(number(round(median(values), 1))) for form, values in known.items() if values]:
        yield f"The median GPU: {', '.join(medians)}."
    if any(gpu.has_strangers for gpu in gpus):
        yield "Other processes use its GPUs too, so their figures were not judged."
    if rates := [node.rdma_rate for node in scene.nodes if node.rdma_rate is not None]:
        yield f"The median node moves {number(median(rates) / 1e6)} MB/s over RDMA."
    for node in scene.nodes:
        yield from (f"{event.device} of {node.node} {one_line(event.text, 200)}." for event in node.events)
    if scene.ras:
        yield scene.ras.text
    if (missing := scene.missing_ranks()) and not scene.unseen_nodes:
        yield f"No process was found for {ranks_in_words(missing)}."


def _unread(scene: Scene) -> Iterator[str]:
    """Each problem once, with the nodes that have it."""
    nodes_by_problem: dict[str, list[str]] = defaultdict(list)
    for name, said in scene.unseen_nodes.items():
        nodes_by_problem[said].append(name)
    for node in scene.nodes:
        if node.gpu_problem:
            nodes_by_problem[f"GPU figures: {node.gpu_problem}"].append(node.node)
        for problem in node.unread:
            nodes_by_problem[problem].append(node.node)
    for problem, names in nodes_by_problem.items():
        yield f"{fold(names)}: {one_line(problem, 300)}"
