"""`train`: a short training run, in pairs and then on all the nodes that passed, or on a node by itself."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import mean
from typing import Any

from slurm_gpucheck.baseline import site
from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.scan import pairs, torch_jobs
from slurm_gpucheck.scan.planner import Trial
from slurm_gpucheck.scan.session import Session
from slurm_gpucheck.system.hostlist import fold

_LOSS_MUST_FALL_TO = 0.5  # of the first; healthy runs end far below
_SECONDS_A_STEP = 1.0
Ranks = Sequence[Mapping[str, Any]]


def flaw(ranks: Ranks) -> str:
    """What is wrong with one run, by its ranks' results."""
    if any(None in rank["losses"] for rank in ranks):
        return "wrong values: the loss is not finite"
    first, last = mean(r["losses"][0] for r in ranks), mean(mean(r["losses"][-3:]) for r in ranks)
    if last > _LOSS_MUST_FALL_TO * first:
        return f"the loss went from {first:.3g} to {last:.3g}, and should have halved"
    return "wrong values: the replicas' weights differ" if len({r["replica"] for r in ranks}) > 1 else ""


def disagreements(results: Mapping[str, Ranks]) -> Iterator[tuple[str, int, Status, str]]:
    """Every rank made the same step twice, by itself. Yields the node, its rank, a status and why."""
    steady = defaultdict(list)
    for node, ranks in results.items():
        for local, rank in enumerate(ranks):
            if len(set(rank["digests"])) > 1:
                yield node, local, Status.FAIL, "gave two results for the same training step"
            else:
                steady[rank["kind"]].append((node, local, rank["digests"][0]))
    for like in steady.values():
        usual, votes = Counter(digest for _, _, digest in like).most_common(1)[0]
        for node, local, digest in like:
            if 2 * votes <= len(like):
                yield node, local, Status.UNKNOWN, "and its peers differ in a training step, with no majority"
            elif digest != usual:
                yield node, local, Status.FAIL, f"differs from {votes} like ranks in a training step"


def run(session: Session) -> None:
    for group in torch_jobs.groups(session, "train"):
        if able := torch_jobs.with_torch(session, "train", group):
            _Train(session, able).run()


class _Train:
    def __init__(self, session: Session, nodes: list[str]) -> None:
        self.session, self.nodes, self.note = session, nodes, torch_jobs.note(session, nodes)
        self.results: dict[str, Ranks] = {}

    def run(self) -> None:
        session, good = self.session, self.nodes
        if len(good) > 1:
            good = pairs.run(
                session,
                pairs.PairCheck(
                    "train", "speed", "steps/s", self._round, {"": 0}, self.note, on_cpus=bool(self.note)
                ),
                good,
            )
        else:
            session.add(good[0], self._together(good))
        for node, local, status, text in disagreements(self.results):
            label, device = torch_jobs.rank_name(session, node, local)
            action = Action.INSPECT if status is Status.FAIL else Action.NONE
            session.add(node, Finding("train", status, f"{label} {text}{self.note}", action, device))
            good = [other for other in good if other != node]
        if len(good) > 1 and "train" in session.request.insist:
            found = self._together(good, again=len(self.nodes) > 2)
            session.shared.append(
                found._replace(message=f"across {fold(good)}: {found.message}", action=Action.NONE)
            )

    def _launch(self, parties: Sequence[Sequence[str]]) -> dict[str, Any]:
        steps = self.session.settings.train_steps
        answers = torch_jobs.launch(self.session, parties, steps * _SECONDS_A_STEP, work="train", steps=steps)
        self.results |= {
            n: a.value["ranks"] for n, a in answers.items() if a.value and not a.value["failure"]
        }
        self.answers = answers
        return answers

    def _round(self, planned: list[Trial]) -> list[Trial]:
        answers, trials = self._launch([trial.pair for trial in planned]), []
        for trial in planned:
            if found := torch_jobs.trouble(trial.pair, answers):
                trials.append(trial._replace(failure=found[1], out=pairs.absentees(trial.pair, answers)))
            else:
                ranks = [rank for node in trial.pair for rank in self.results[node]]
                trials.append(trial._replace(figures={"": 1000 / _step_ms(ranks)}, failure=flaw(ranks)))
        return trials

    def _together(self, nodes: list[str], again: bool = True) -> Finding:
        session = self.session
        if again:
            session.progress(f"train: {session.settings.train_steps} steps on {len(nodes)} node(s)")
            self._launch([nodes])
        if found := torch_jobs.trouble(nodes, self.answers):
            return Finding("train", *found, Action.RECHECK if found[0] is Status.FAIL else Action.NONE)
        ranks = [rank for node in nodes for rank in self.results[node]]
        if text := flaw(ranks):
            return Finding("train", Status.FAIL, text + self.note, Action.INSPECT)
        step = Measurement("step_time", _step_ms(ranks), "ms", None, "train")
        tokens = Measurement(
            "total_tokens", 1000 * sum(r["tokens"] for r in ranks) / step.value, "tokens/s", None, "train"
        )
        session.measure(None, tokens, len(nodes))
        session.measure(nodes[0] if len(nodes) == 1 else None, step, len(nodes))
        if len(nodes) == 1:
            session.add(nodes[0], *site.judge(session.config, [step], session.surveys[nodes[0]].profile))
        losses = ranks[0]["losses"]
        text = f"loss {losses[0]:.3g} to {losses[-1]:.3g} in {len(losses)} steps of {step.value:.3g} ms"
        return Finding("train", Status.PASS, f"{text}, {len(ranks)} rank(s){self.note}")


def _step_ms(ranks: Ranks) -> float:
    return float(max(rank["step_ms"] for rank in ranks))
