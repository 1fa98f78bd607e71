"""Running a check in pairs, round by round, and wording what the planner concludes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.baseline import site
from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.scan import planner
from slurm_gpucheck.scan.planner import UPLINK, Assessment, Field, Trial
from slurm_gpucheck.scan.session import Session
from slurm_gpucheck.system.hostlist import fold

_SLOW_PERCENT_ON_CPUS = 70.0
_SHOWN = 5  # slow paths, each of which gets a line


class PairCheck(NamedTuple):
    name: str
    figure: str  # the measurement's name; empty where a lane only works or does not
    unit: str
    test: Callable[[list[Trial]], list[Trial]]  # runs one round
    floors: Mapping[str, float]  # for every lane, 0 where there is none. A check with one lane calls it "".
    note: str = ""  # how it was measured
    action: Action = Action.INSPECT
    on_cpus: bool = False  # their timing is far noisier than a GPU's or a NIC's


def absentees(pair: Sequence[str], answers: Mapping[str, Any]) -> dict[str, str]:
    """Who spoilt a trial. A node whose only problem is its partner's absence did not."""
    problems = {node: answers[node].problem for node in pair if answers[node].problem}
    lost = {node: why for node, why in problems.items() if answers[node].lost}
    return lost or {node: why for node, why in problems.items() if "partner" not in why}


def unanswered(trial: Trial, answers: Mapping[str, Any]) -> Trial | None:
    """The trial's result, unless both nodes have given a value."""
    problem = next((answers[node].problem for node in trial.pair if answers[node].problem), "")
    return trial._replace(out=absentees(trial.pair, answers), failure=problem) if problem else None


def run(session: Session, check: PairCheck, nodes: Sequence[str]) -> list[str]:
    """Judges like nodes. Returns the good ones."""
    setting, profile = session.setting, session.surveys[nodes[0]].profile
    if len(nodes) < 2:
        needed = setting.causes.get(nodes[0]) == check.name
        session.say(nodes, check.name, Status.UNKNOWN if needed else Status.SKIP, "no like node to pair with")
        return []
    least = site.least(session.config, f"{check.name}.{check.figure}", check.unit, profile, 2)
    floors = {lane: max(floor, least) for lane, floor in check.floors.items()}
    switches = {node: setting.switches[node] for node in nodes if node in setting.switches}
    switches = switches if len(set(switches.values())) > 1 else {}
    slow_percent = max(session.settings.slow_percent, _SLOW_PERCENT_ON_CPUS * check.on_cpus)
    field = Field(nodes, switches, setting.trusted, floors, slow_percent)
    rounds: list[list[Trial]] = []
    while planned := planner.next_round(field, rounds):
        purposes = " and ".join(dict.fromkeys(trial.purpose for trial in planned))
        session.progress(f"{check.name}: round {len(rounds) + 1}, {len(planned)} pair(s), {purposes}")
        rounds.append(check.test(planned))
    state = Assessment(field, [trial for trials in rounds for trial in trials])
    for number, trials in enumerate(rounds, 1):
        session.pairs += [
            {
                "check": check.name,
                "round": number,
                "unit": check.unit,
                "slow": state.is_slow(t),
                **t._asdict(),
            }
            for t in trials
            if not t.out
        ]
    _Verdicts(session, check, state).give()
    return [node for node in nodes if node in state.nodes.good and node not in state.out]


class _Verdicts:
    def __init__(self, session: Session, check: PairCheck, state: Assessment) -> None:
        self.session, self.check, self.state = session, check, state
        self.trials_of: dict[str, list[Trial]] = defaultdict(list)
        for trial in state.trials:
            for node in trial.pair if trial.purpose != UPLINK else ():
                self.trials_of[node].append(trial)

    def give(self) -> None:
        state, culprits, doubtful = self.state, set(self.state.culprits()), []
        for node in state.field.nodes:
            best = self._best(node)
            for lane, value in best.items() if self.check.figure else ():
                figure = Measurement(self.check.figure, value, self.check.unit, lane or None, self.check.name)
                self.session.measure(node, figure, 2)
            if node in culprits:
                self.session.add(node, self._blame(node, best))
            elif node in state.out:
                self._say(node, Status.UNKNOWN, f"dropped out: {state.out[node]}")
            elif node in state.nodes.good:
                self._clear(node, best)
            elif self.trials_of[node]:
                doubtful.append(node)
            else:
                self._say(node, Status.UNKNOWN, "no partner was left to test it with")
        self._doubt(doubtful)
        self._paths()

    def _say(self, node: str, status: Status, message: str) -> None:
        self.session.say([node], self.check.name, status, message)

    def _share(self, status: Status, message: str, device: str | None = None) -> None:
        self.session.shared.append(Finding(self.check.name, status, message, device=device))

    def _best(self, node: str) -> dict[str, float]:
        best: dict[str, float] = {}
        for lane, value in (item for trial in self.trials_of[node] for item in trial.figures.items()):
            best[lane] = max(value, best.get(lane, 0))
        return best

    def _shortfall(self, lane: str, value: float) -> str:
        if not self.check.figure:
            return f"{lane} does not get through"
        floor, usual = self.state.field.floors.get(lane, 0), self.state.usual.get(lane, 0)
        against = f"floor {floor:.4g}" if value < floor else f"its peers {usual:.4g}"
        return f"{lane} {self.check.figure} {value:.4g} {self.check.unit}, {against}".lstrip()

    def _symptom(self, trial: Trial) -> str:
        slow = self.state.slow_lanes(trial)
        return trial.failure or (
            self._shortfall(slow[0], trial.figures[slow[0]]) if slow else "nothing measured"
        )

    def _blame(self, node: str, best: Mapping[str, float]) -> Finding:
        trials = self.trials_of[node]
        lanes = self.state.slow_lanes(Trial(("", ""), "", best))
        failure = next((trial.failure for trial in trials if trial.failure), "")
        measured = lanes and (best[lanes[0]] or not failure)
        symptom = (
            self._shortfall(lanes[0], best[lanes[0]]) if measured else failure or self._symptom(trials[-1])
        )
        more = f" (and {', '.join(lanes[1:])})" if lanes[1:] else ""
        message = (
            f"{symptom}{more}, with good partners {fold(self.state.nodes.witnesses(node))}{self.check.note}"
        )
        evidence = tuple(f"{' and '.join(trial.pair)}: {self._symptom(trial)}" for trial in trials)
        action = self.check.action if measured or "wrong" in failure else Action.RECHECK
        return Finding(self.check.name, Status.FAIL, message, action, next(iter(lanes), "") or None, evidence)

    def _clear(self, node: str, best: Mapping[str, float]) -> None:
        lanes = ", ".join(lane for lane in best if lane and " " not in lane)
        text = (
            f"{self.check.figure} {min(best.values()):.4g} {self.check.unit}"
            if self.check.figure
            else "probes pass"
        )
        text += (f" on {lanes}" if lanes else "") + self.check.note
        if len(self.state.field.nodes) > 2 or any(self.state.field.floors.values()):
            self._say(node, Status.PASS, text)
        else:
            needed = self.session.setting.causes.get(node) == self.check.name
            self._say(
                node,
                Status.UNKNOWN if needed else Status.PASS,
                f"{text}; no floor or other pair to judge it by",
            )

    def _doubt(self, nodes: Sequence[str]) -> None:
        """Slow nodes that cannot be blamed."""
        state, by_switch = self.state, defaultdict(list)
        for node in nodes:
            cut_off = state.nodes.is_bad(node)
            by_switch[state.field.switches.get(node, "") if cut_off else None].append(node)
            why = "it may be its switch" if cut_off else "too few good partners to tell who is at fault"
            self._say(node, Status.UNKNOWN, f"{self._symptom(self.trials_of[node][-1])}; {why}")
        for switch, members in by_switch.items():
            symptom = self._symptom(self.trials_of[members[0]][-1])
            if switch is not None:
                self._share(
                    Status.WARN, f"switch {switch} or all of {fold(members)} on it: {symptom}", switch
                )
            elif not state.nodes.good:
                self._share(
                    Status.FAIL, f"every pair of {fold(members)} falls short, so none is blamed: {symptom}"
                )

    def _paths(self) -> None:
        state = self.state
        for pair in [pair for pair, tries in state.nodes.slow_together().items() if tries > 1][:_SHOWN]:
            trial = next(t for t in self.trials_of[pair[0]] if pair[1] in t.pair)
            message = f"the path between {pair[0]} and {pair[1]} is slow, though each is good"
            self.session.say(pair, self.check.name, Status.WARN, f"{message}: {self._symptom(trial)}")
        slow = [trial for trial in state.trials if trial.purpose == UPLINK and state.is_slow(trial)]
        bad = {switch for switch in state.uplinks.slow_with if state.uplinks.is_bad(switch)}
        for switch in sorted(bad):
            symptom = self._symptom(next(trial for trial in slow if switch in state.switches_of(trial)))
            self._share(
                Status.WARN,
                f"the uplink of switch {switch} is slow, and its nodes are good: {symptom}",
                switch,
            )
        paths = {
            frozenset(state.switches_of(trial)): trial
            for trial in slow
            if bad.isdisjoint(state.switches_of(trial))
        }
        for ends in [ends for ends in paths if ends not in state.uplinks.fast_pairs][:_SHOWN]:
            between = " and ".join(sorted(ends))
            self._share(
                Status.WARN, f"an uplink between switches {between} is slow: {self._symptom(paths[ends])}"
            )
