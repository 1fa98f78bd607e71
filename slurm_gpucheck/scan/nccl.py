"""`nccl`: collectives inside each node, in pairs, and across all the nodes that passed."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any, NamedTuple

from slurm_gpucheck.baseline import site
from slurm_gpucheck.deep.fabric.ranks import NCCL_LOGGING
from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.remote.steps import MAX_STEPS
from slurm_gpucheck.scan import pairs, torch_jobs
from slurm_gpucheck.scan.planner import Trial
from slurm_gpucheck.scan.session import Session
from slurm_gpucheck.system.hostlist import fold
from slurm_gpucheck.tools import nccl_tests

_CPU_MIB = 8
_INSIDE = "inside the node"


class Outcome(NamedTuple):
    busbw: dict[str, float] = {}  # by collective
    failure: str = ""
    out: dict[str, str] = {}  # nodes on which the tool did not work
    sockets: bool = False


def run(session: Session) -> None:
    for group in torch_jobs.groups(session, "nccl"):
        if len(group) == 1 and len(session.surveys[group[0]].gpus) < 2:
            needed = session.setting.causes.get(group[0]) == "nccl"
            session.say(
                group,
                "nccl",
                Status.UNKNOWN if needed else Status.SKIP,
                "one rank, and no like node to pair with",
            )
            continue
        outside = all("nccl-tests" in session.surveys[n].tools and session.surveys[n].gpus for n in group)
        outside = outside and not session.request.faults  # only our own ranks can plant one
        if able := group if outside else torch_jobs.with_torch(session, "nccl", group):
            _Nccl(session, able, outside).run()


class _Nccl:
    def __init__(self, session: Session, nodes: list[str], outside: bool) -> None:
        self.session, self.nodes, self.outside = session, nodes, outside
        self.survey = session.surveys[nodes[0]]
        self.collective = self.survey.floors["nccl_collective"]
        self.note = " (nccl-tests)" if outside else torch_jobs.note(session, nodes)
        self.on_sockets: set[str] = set()
        self.last = Outcome()

    def run(self) -> None:
        session = self.session
        sound = self._inside() if len(self.survey.gpus) > 1 else self.nodes
        if not set(sound) - set(session.setting.trusted):
            return
        if len(self.nodes) > 1:
            floors = {"": self.survey.floors["nccl_pair_gbytes"]}
            good = pairs.run(
                session,
                pairs.PairCheck(
                    "nccl", "busbw", "GB/s", self._round, floors, self.note, on_cpus=not self.survey.gpus
                ),
                sound,
            )
            if len(good) > 1 and "nccl" in session.request.insist:
                self._whole(good, self.last if len(sound) == 2 else None)
        else:
            if session.setting.causes.get(sound[0]) == "nccl":
                session.say(sound, "nccl", Status.UNKNOWN, "no like node to pair with")
            self._totals(self.last, 1)
        fast_network = self.survey.has_rdma or self.survey.floors["nccl_pair_gbytes"]
        status, verb = (Status.WARN, "fell back to") if fast_network else (Status.PASS, "used")
        session.say(
            sorted(self.on_sockets),
            "nccl",
            status,
            f"NCCL {verb} sockets between nodes",
            Action.CONFIG if fast_network else Action.NONE,
        )

    def _inside(self) -> list[str]:
        session, trusted = self.session, self.session.setting.trusted
        subjects = [node for node in self.nodes if node not in trusted]
        session.progress(f"nccl: inside {len(subjects)} node(s)")
        outcomes = dict(zip(subjects, self._launch([[node] for node in subjects]), strict=True))
        speeds = [o.busbw[self.collective] for o in outcomes.values() if o.busbw and not o.failure]
        floor = max(
            self.survey.floors["nccl_node_gbytes"],
            site.least(session.config, "nccl.busbw", "GB/s", self.survey.profile, 1),
        )
        sound = [node for node in self.nodes if node in trusted]
        for node, outcome in outcomes.items():
            self.last, speed = outcome, outcome.busbw.get(self.collective, 0)
            text = f"busbw {speed:.4g} GB/s among its {len(self.survey.gpus)} GPUs"
            if speed:
                session.measure(node, Measurement("busbw", speed, "GB/s", _INSIDE, "nccl"), 1)
            if outcome.out:
                session.say([node], "nccl", Status.UNKNOWN, outcome.out[node])
            elif outcome.failure:  # what stops every node alike is likelier the software
                broken = speeds or "wrong" in outcome.failure
                session.say(
                    [node],
                    "nccl",
                    Status.FAIL if broken else Status.UNKNOWN,
                    f"{_INSIDE}: {outcome.failure}",
                    Action.RECHECK,
                )
            elif speed < floor:
                session.say([node], "nccl", Status.FAIL, f"{text}, floor {floor:.4g}", Action.INSPECT)
            elif speed < median(speeds) * (1 - session.settings.slow_percent / 100):
                session.say(
                    [node], "nccl", Status.FAIL, f"{text}, its peers {median(speeds):.4g}", Action.INSPECT
                )
            else:
                session.say([node], "nccl", Status.PASS, text + self.note)
                sound.append(node)
        return sound

    def _round(self, planned: list[Trial]) -> list[Trial]:
        trials = []
        for trial, outcome in zip(planned, self._launch([trial.pair for trial in planned]), strict=True):
            self.last = outcome
            self.on_sockets.update(trial.pair if outcome.sockets else ())
            figures = {"": outcome.busbw[self.collective]} if outcome.busbw and not outcome.failure else {}
            trials.append(trial._replace(figures=figures, failure=outcome.failure, out=outcome.out))
        return trials

    def _whole(self, nodes: list[str], outcome: Outcome | None) -> None:
        if outcome is None:
            self.session.progress(f"nccl: all {len(nodes)} good nodes together")
            outcome = self._launch([nodes])[0]
        where = f"across {fold(nodes)}"
        if outcome.out:
            found = Finding(
                "nccl", Status.UNKNOWN, f"{where}: {fold(outcome.out)}: {min(outcome.out.values())}"
            )
        elif outcome.failure:
            found = Finding("nccl", Status.FAIL, f"{where}, though each pair works: {outcome.failure}")
        else:
            ranks = len(nodes) * max(1, len(self.survey.gpus))
            text = f"busbw {outcome.busbw[self.collective]:.4g} GB/s {where}, {ranks} ranks{self.note}"
            found = Finding("nccl", Status.PASS, text)
            self._totals(outcome, len(nodes))
        self.session.shared.append(found)

    def _totals(self, outcome: Outcome, together: int) -> None:
        for collective, speed in outcome.busbw.items():
            name = "busbw" if collective == self.collective else f"busbw_{collective}"
            self.session.measure(None, Measurement(name, speed, "GB/s", None, "nccl"), together)

    def _launch(self, parties: Sequence[Sequence[str]]) -> list[Outcome]:
        if self.outside:
            with ThreadPoolExecutor(MAX_STEPS) as pool:
                return list(pool.map(self._outside, parties))
        mib = self.session.settings.nccl_mib if self.survey.gpus else _CPU_MIB
        answers = torch_jobs.launch(self.session, parties, work="nccl", mib=mib)
        return [self._own(nodes, answers) for nodes in parties]

    def _own(self, nodes: Sequence[str], answers: dict[str, Any]) -> Outcome:
        if found := torch_jobs.trouble(nodes, answers):
            return Outcome(failure=found[1], out=pairs.absentees(nodes, answers))
        ranks = [rank for node in nodes for rank in answers[node].value["ranks"]]
        results = [(name, result) for rank in ranks for name, result in rank["collectives"].items()]
        wrong = ", ".join(dict.fromkeys(name for name, result in results if result["wrong"]))
        busbw = {name: min(r["busbw"] for other, r in results if other == name) for name, _ in results[:4]}
        sockets = len(nodes) > 1 and any(answers[node].value["sockets"] for node in nodes)
        return Outcome(busbw, wrong and f"wrong values in {wrong}", sockets=sockets)

    def _outside(self, nodes: Sequence[str]) -> Outcome:
        session, per_node, mib = self.session, len(self.survey.gpus), self.session.settings.nccl_mib
        program = os.path.join(session.settings.nccl_tests, f"{self.collective}_perf")
        command = [program, "-b", f"{mib * 256}K", "-e", f"{mib}M", "-f", "2", "-c", "1", "-g"]
        limit, env = session.settings.timeout_seconds, self.survey.nccl_env | NCCL_LOGGING
        if len(nodes) > 1:
            text = session.launcher.program(
                nodes, per_node, {"op": "exec", "command": [*command, "1"], "env": env}, limit
            )
        else:
            gpus = [uuid for uuid, _, _ in session.surveys[nodes[0]].gpus]
            task = {
                "op": "nccl-tests",
                "command": [*command, str(per_node)],
                "gpus": gpus,
                "env": env,
                "seconds": limit,
            }
            answer = session.each(nodes, task, limit + 15)[nodes[0]]
            text = answer.value or answer.problem
        session.raw[f"nccl-tests-{nodes[0]}-{nodes[-1]}-of-{len(nodes)}.txt"] = text
        (finding, *_), measured = nccl_tests.judge(text)
        hosts = nccl_tests.read(text).hosts if measured else {}
        if finding.status is Status.FAIL or (not measured and len(nodes) > 1):
            return Outcome(failure=finding.message)
        if not measured:
            return Outcome(out={nodes[0]: finding.message})
        if (len(hosts), len(set(hosts.values()))) != (per_node * len(nodes), len(nodes)):
            ran = f"{len(hosts)} rank(s) on {len(set(hosts.values()))} host(s)"
            why = (
                f"nccl-tests ran {ran}, not {per_node * len(nodes)} on {len(nodes)}: is it built with MPI=1?"
            )
            return Outcome(out=dict.fromkeys(nodes, why))
        return Outcome({self.collective: measured[0].value}, sockets=finding.status is Status.WARN)
