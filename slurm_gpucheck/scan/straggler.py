"""`straggler`: a pipeline through all nodes, run again with other neighbours before anyone is blamed."""

from collections.abc import Sequence
from statistics import median

from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.scan import delays, pairs, torch_jobs
from slurm_gpucheck.scan.session import Session

CHECK = "straggler"


def run(session: Session) -> None:
    for group in torch_jobs.groups(session, CHECK):
        if len(group) == 1:
            needed = session.setting.causes.get(group[0]) == CHECK
            session.say(
                group, CHECK, Status.UNKNOWN if needed else Status.SKIP, "no like node to form a chain with"
            )
        elif able := torch_jobs.with_torch(session, CHECK, group):
            _judge(session, sorted(able, key=lambda node: session.setting.switches.get(node, "")))


def _judge(session: Session, nodes: list[str]) -> None:
    threshold = session.surveys[nodes[0]].floors["straggler_ms"] or session.settings.straggler_ms
    note = torch_jobs.note(session, nodes)
    if not (ranks := _pipeline(session, nodes, "a pipeline through")):
        return
    nodes, first = list(ranks), delays.find(ranks, threshold)
    session.heat_map = delays.heat_map(ranks, threshold)
    sources = {}
    if first.sources:
        if not (
            again := _pipeline(session, nodes[::2] + nodes[1::2], "once more, in another order, through")
        ):
            return
        sources = {
            key: text for key, text in delays.find(again, threshold).sources.items() if key in first.sources
        }
    if 2 * len({node for node, _ in sources}) > len(nodes):
        session.shared.append(
            Finding(CHECK, Status.FAIL, f"most nodes show a delay, so none is blamed{note}")
        )
        session.say(nodes, CHECK, Status.UNKNOWN, "most nodes show a delay")
        return
    for (node, chain), text in sources.items():
        label, device = torch_jobs.rank_name(session, node, chain)
        session.add(node, Finding(CHECK, Status.FAIL, f"{label} {text}{note}", Action.INSPECT, device))
    for pair, text in first.paths.items():
        status = Status.UNKNOWN if "wrong" in text else Status.WARN
        session.say(pair, CHECK, status, f"the path between {pair[0]} and {pair[1]} {text}")
    for node in nodes:
        for name, key in (("own_time", "work"), ("waiting", "wait")):
            value = max(median(rank["ms"][key]) for rank in ranks[node])
            session.measure(node, Measurement(name, value, "ms a step", None, CHECK), len(nodes))
        if all(node != source for source, _ in sources):
            steps = len(ranks[node][0]["ms"]["work"])
            session.say([node], CHECK, Status.PASS, f"the source of no delay in {steps} steps{note}")


def _pipeline(session: Session, nodes: Sequence[str], words: str) -> delays.Ranks:
    """Tried again without the nodes that drop out. Empty, with findings, if it cannot run."""
    while len(nodes) > 1:
        session.progress(f"{CHECK}: {words} {len(nodes)} nodes")
        answers = torch_jobs.launch(session, [nodes], work=CHECK)
        if not (found := torch_jobs.trouble(nodes, answers)):
            return {node: answers[node].value["ranks"] for node in nodes}
        if not (out := pairs.absentees(nodes, answers)):
            session.shared.append(Finding(CHECK, Status.FAIL, f"{found[1]}; `--checks nccl` finds the node"))
            break
        for node, why in out.items():
            session.say([node], CHECK, Status.UNKNOWN, f"dropped out: {why}")
        nodes = [node for node in nodes if node not in out]
    session.say(nodes, CHECK, Status.UNKNOWN, "the pipeline did not run")
    return {}
