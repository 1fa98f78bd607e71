"""What the checks that run on PyTorch share: who can take part, and starting their ranks."""

from collections.abc import Sequence
from typing import Any

from slurm_gpucheck.deep.fabric.rank import INSTALL_TORCH
from slurm_gpucheck.deep.fabric.survey import Survey
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.scan.session import Session

ON_CPUS = " (over Gloo on CPUs: no GPU was tested)"
_SLACK_SECONDS = 15.0


def groups(session: Session, check: str) -> list[list[str]]:
    """Like nodes that can run it. A node with GPUs never runs it on its CPUs, so that is never its pass."""

    def obstacle(survey: Survey) -> tuple[Status, str] | None:
        if survey.gpu_problem:
            return Status.UNKNOWN, survey.gpu_problem
        if survey.has_gpus and not survey.gpus:
            return Status.SKIP, "no GPU can take load: MIG is on, or the job holds none"
        return (
            None if survey.gpus or check in session.request.insist else (Status.SKIP, "this node has no GPU")
        )

    return session.kinds(session.able(check, obstacle))


def with_torch(session: Session, check: str, nodes: Sequence[str]) -> list[str]:
    lacking = [node for node in nodes if "torch" not in session.surveys[node].tools]
    session.say(lacking, check, Status.UNKNOWN, f"PyTorch is not installed; {INSTALL_TORCH}")
    return [node for node in nodes if node not in lacking]


def note(session: Session, nodes: Sequence[str]) -> str:
    return "" if session.surveys[nodes[0]].gpus else ON_CPUS


def launch(
    session: Session, parties: Sequence[Sequence[str]], seconds: float = 0, op: str = "ranks", **job: Any
) -> dict[str, Any]:
    """One job for each party, all at once. `seconds` are on top of the usual limit."""
    limit, tasks = session.settings.timeout_seconds + seconds, []
    for nodes in parties:
        task = {
            "op": op,
            "party": session.party(nodes),
            "gpus": {node: [uuid for uuid, _, _ in session.surveys[node].gpus] for node in nodes},
            "env": session.surveys[nodes[0]].nccl_env,
            "seconds": limit,
            "faults": session.request.faults,
        }
        tasks.append(dict.fromkeys(nodes, task | job))
    answers = session.launcher.run(tasks, limit + _SLACK_SECONDS)
    for nodes in parties:
        name = f"{job['work']}-{nodes[0]}" + (f"-{nodes[-1]}-of-{len(nodes)}" if nodes[1:] else "")
        session.raw[f"{name}.json"] = {node: answers[node].value or answers[node].problem for node in nodes}
    return answers


def trouble(nodes: Sequence[str], answers: dict[str, Any]) -> tuple[Status, str] | None:
    """Why a party has no result: `unknown` for the tool, `fail` for a job that ran and broke."""
    for node in nodes:
        if answers[node].problem:
            return Status.UNKNOWN, f"{node}: " * (len(nodes) > 1) + answers[node].problem
    failures = [answers[node].value["failure"] for node in nodes if answers[node].value["failure"]]
    return (Status.FAIL, f"the job broke: {failures[0]}") if failures else None


def rank_name(session: Session, node: str, local: int) -> tuple[str, str | None]:
    """Its label, and its device."""
    gpus = session.surveys[node].gpus
    return (gpus[local][1], gpus[local][2]) if gpus else ("the CPU rank", None)
