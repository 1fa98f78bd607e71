"""Turning what the planner concludes into findings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.deep.cluster.planner import UPLINK, Assessment, Trial
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.model.results import Action, Measurement, Status
from slurm_gpucheck.system.hostlist import fold

_MOST_PATHS_SHOWN = 5


class Figure(NamedTuple):
    """What a test in pairs measures."""

    name: str  # empty where a lane only works or does not
    unit: str
    note: str = ""  # how it was measured, to end a message with
    action: Action = Action.INSPECT  # for a node that falls short


class PairVerdicts:
    def __init__(self, cluster: ClusterUnderTest, figure: Figure, state: Assessment) -> None:
        self.cluster, self.figure, self.state = cluster, figure, state
        self.trials_of: dict[str, list[Trial]] = defaultdict(list)
        for trial in state.trials:
            if trial.purpose != UPLINK:
                for node in trial.pair:
                    self.trials_of[node].append(trial)

    def give(self) -> None:
        state, culprits, doubtful = self.state, set(self.state.culprits()), []
        for node in state.candidates.nodes:
            best = self._best_figures(node)
            if self.figure.name:
                for lane, value in best.items():
                    measurement = Measurement(self.figure.name, value, self.figure.unit, lane or None)
                    self.cluster.measure(node, measurement, 2)
            if node in culprits:
                self._blame(node, best)
            elif node in state.out:
                self.cluster.report([node], Status.UNKNOWN, f"dropped out: {state.out[node]}")
            elif node in state.nodes.good:
                self._clear(node, best)
            elif self.trials_of[node]:
                doubtful.append(node)
            else:
                self.cluster.report([node], Status.UNKNOWN, self._why_untested())
        self._doubt(doubtful)
        self._slow_paths()
        self._slow_uplinks()

    def _why_untested(self) -> str:
        text, out = "no partner was left to test it with", self.state.out
        return f"{text}; {fold(out)} dropped out: {min(out.values())}" if out else text

    def _best_figures(self, node: str) -> dict[str, float]:
        best: dict[str, float] = {}
        for trial in self.trials_of[node]:
            for lane, value in trial.figures.items():
                best[lane] = max(value, best.get(lane, 0))
        return best

    def _shortfall(self, lane: str, value: float) -> str:
        if not self.figure.name:
            return f"{lane} does not get through"
        floor, usual = self.state.candidates.floors.get(lane, 0), self.state.usual.get(lane, 0)
        against = f"floor {floor:.4g}" if value < floor else f"its peers {usual:.4g}"
        return f"{lane} {self.figure.name} {value:.4g} {self.figure.unit}, {against}".lstrip()

    def _symptom(self, trial: Trial) -> str:
        if trial.failure:
            return trial.failure
        slow = self.state.slow_lanes(trial.figures)
        return self._shortfall(slow[0], trial.figures[slow[0]]) if slow else "nothing measured"

    def _blame(self, node: str, best: Mapping[str, float]) -> None:
        trials, lanes = self.trials_of[node], self.state.slow_lanes(best)
        broken = next((trial for trial in trials if trial.failure), None)
        is_wrong = False
        if lanes and (best[lanes[0]] or not broken):
            symptom, action = self._shortfall(lanes[0], best[lanes[0]]), self.figure.action
        elif all(trial.tool_trouble for trial in trials):
            self.cluster.report([node], Status.UNKNOWN, f"the tool did not work here: {trials[0].failure}")
            return
        else:
            symptom = self._symptom(broken or trials[-1])
            is_wrong = broken is not None and broken.wrong_values
            action = self.figure.action if is_wrong else Action.RECHECK
        if lanes[1:]:
            symptom += f" (and {', '.join(lanes[1:])})"
        message = f"{symptom}, with good partners {fold(self.state.nodes.witnesses(node))}{self.figure.note}"
        evidence = [f"{' and '.join(trial.pair)}: {self._symptom(trial)}" for trial in trials]
        device = lanes[0] if lanes else ""
        self.cluster.report([node], Status.FAIL, message, action, device or None, evidence, is_wrong)

    def _clear(self, node: str, best: Mapping[str, float]) -> None:
        figure, candidates = self.figure, self.state.candidates
        text = f"{figure.name} {min(best.values()):.4g} {figure.unit}" if figure.name else "probes pass"
        if devices := [lane for lane in best if lane and " " not in lane]:
            text += f" on {', '.join(devices)}"
        text += figure.note
        tested = [node for node, trials in self.trials_of.items() if trials]
        if len(tested) > 2 or any(candidates.floors.values()):
            self.cluster.report([node], Status.PASS, text)
        else:
            text += "; no floor or other pair to judge it by"
            self.cluster.report_uncompared([node], text, otherwise=Status.PASS)

    def _doubt(self, nodes: Sequence[str]) -> None:
        """Slow nodes that cannot be blamed."""
        by_switch, undecided = defaultdict(list), []
        for node in nodes:
            if self.state.nodes.is_bad(node):
                by_switch[self.state.candidates.switches.get(node, "")].append(node)
                why = "it may be its switch"
            else:
                undecided.append(node)
                why = "too few good partners to tell who is at fault"
            self.cluster.report([node], Status.UNKNOWN, f"{self._last_symptom(node)}; {why}")
        for switch, members in by_switch.items():
            text = f"switch {switch} or all of {fold(members)} on it: {self._last_symptom(members[0])}"
            self.cluster.report_shared(Status.WARN, text, device=switch)
        if undecided and not self.state.nodes.good:
            only_the_tool = all(trial.tool_trouble for trial in self.state.trials)
            symptom = self._last_symptom(undecided[0])
            text = f"every pair of {fold(undecided)} falls short, so none is blamed: {symptom}"
            self.cluster.report_shared(Status.UNKNOWN if only_the_tool else Status.FAIL, text)

    def _last_symptom(self, node: str) -> str:
        return self._symptom(self.trials_of[node][-1])

    def _slow_paths(self) -> None:
        repeated = [pair for pair, tries in self.state.nodes.slow_together().items() if tries > 1]
        for one, other in repeated[:_MOST_PATHS_SHOWN]:
            trial = next(trial for trial in self.trials_of[one] if other in trial.pair)
            text = f"the path between {one} and {other} is slow, though each is good: {self._symptom(trial)}"
            self.cluster.report([one, other], Status.WARN, text)

    def _slow_uplinks(self) -> None:
        state = self.state
        slow = [trial for trial in state.trials if trial.purpose == UPLINK and state.is_slow(trial)]
        bad = {switch for switch in state.uplinks.slow_with if state.uplinks.is_bad(switch)}
        for switch in sorted(bad):
            symptom = self._symptom(next(trial for trial in slow if switch in state.switches_of(trial)))
            text = f"the uplink of switch {switch} is slow, and its nodes are good: {symptom}"
            self.cluster.report_shared(Status.WARN, text, device=switch)
        paths = {frozenset(state.switches_of(trial)): trial for trial in slow}
        unexplained = [ends for ends in paths if not ends & bad and ends not in state.uplinks.fast_pairs]
        for ends in unexplained[:_MOST_PATHS_SHOWN]:
            between = " and ".join(sorted(ends))
            text = f"an uplink between switches {between} is slow: {self._symptom(paths[ends])}"
            self.cluster.report_shared(Status.WARN, text)
