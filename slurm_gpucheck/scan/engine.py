"""Running a request on some nodes: each node count, each iteration, each check."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.baseline import site
from slurm_gpucheck.baseline.model import Sample, medians
from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.deep import suite
from slurm_gpucheck.deep.fabric.survey import Survey
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Finding, Measurement, Report, Status, worst
from slurm_gpucheck.remote.steps import Cancelled
from slurm_gpucheck.scan import ingest, links, nccl, rails, storage, straggler, train
from slurm_gpucheck.scan.request import Request
from slurm_gpucheck.scan.session import Session, Setting

# In running order: a wrong address explains a slow link, and a slow link a slow collective.
ACROSS_NODES: dict[str, Callable[[Session], None]] = {
    "rails": rails.run,
    "net": links.net,
    "rdma": links.rdma,
    "nccl": nccl.run,
    "straggler": straggler.run,
    "train": train.run,
    "storage": storage.run,
    "ingest": ingest.run,
}
SURVEY_SECONDS = 90.0
_DCGM_SECONDS = 7200.0


class Outcome(NamedTuple):
    reports: list[Report]
    shared: list[Finding] = []  # about the fabric, the file system or the whole set
    samples: list[Sample] = []
    scaling: list[tuple[int, Measurement]] = []  # by the number of nodes in the pass
    pairs: list[dict[str, Any]] = []
    heat_map: dict[str, Any] | None = None
    raw: dict[str, Any] = {}
    tables: dict[str, dict[str, Any]] = {}  # the settings that were in effect

    @property
    def status(self) -> Status:
        """A node whose checks all do not apply leaves no gap, as long as something ran."""
        findings = (*self.shared, *(finding for report in self.reports for finding in report.findings))
        return worst((finding.status for finding in findings), needs_proof=True)


def run(setting: Setting, request: Request, nodes: Sequence[str]) -> Outcome:
    """`nodes` includes the borrowed ones, which get no report."""
    sessions, raw = [], dict[str, Any]()
    for count in request.counts or (len(nodes),):
        for iteration in range(1, request.iterations + 1):
            several = len(request.counts) > 1 or request.iterations > 1
            if several:
                setting.progress(f"{count} node(s), iteration {iteration} of {request.iterations}")
            sessions.append(session := Session(setting, request, nodes[:count]))
            _one_pass(session)
            prefix = f"{count}-nodes-iteration-{iteration}/" * several
            raw |= {prefix + name: content for name, content in session.raw.items()}
    last = sessions[-1]
    samples = [
        sample for session in sessions for sample in session.samples if sample.node not in setting.trusted
    ]
    shared = _distinct(finding for session in sessions for finding in session.shared)
    for place in dict.fromkeys(sample.place[:2] for sample in samples if sample.node is None):
        totals = [s.measurement for s in samples if s.node is None and s.place[:2] == place]
        judged = site.judge(setting.config, totals, *place, whole_run=True)
        shared += [finding for finding in judged if finding.status is not Status.SKIP]
    return Outcome(
        _reports([node for node in last.nodes if node not in setting.trusted], sessions),
        shared,
        samples,
        [(len(session.nodes), m) for session in sessions for m in _headlines(session.samples)],
        last.pairs,
        last.heat_map,
        raw,
        request.tables
        | {"scan": request.tables.get("scan", {}) | _plain(vars(last.settings))}
        | last.resolved,
    )


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}


def _one_pass(session: Session) -> None:
    request, setting = session.request, session.setting
    across = [check for check in ACROSS_NODES if check in request.checks]
    subjects = [node for node in session.nodes if node not in setting.trusted]
    if local := [check for check in suite.LOCAL_CHECKS if check in request.checks]:
        _local(session, subjects, local)
    if not across:
        return
    task = {"op": "survey", "whole_node": setting.whole_node, "interfaces": session.settings.interfaces}
    answers = session.each(session.nodes, task | {"nccl_tests": session.settings.nccl_tests}, SURVEY_SECONDS)
    for node in session.nodes:
        if answers[node].problem:
            session.say([node], across[0], Status.UNKNOWN, answers[node].problem)
        else:
            session.surveys[node] = Survey.from_json(answers[node].value)
    for check in across:
        try:
            if session.subjects:
                ACROSS_NODES[check](session)
        except Cancelled:
            raise
        except GpucheckError as error:
            session.say(session.subjects, check, Status.UNKNOWN, str(error))
        silent = [n for n in session.subjects if all(f.check != check for f in session.reports[n].findings)]
        session.say(silent, check, Status.UNKNOWN, "it gave no result")


def _local(session: Session, nodes: Sequence[str], checks: Sequence[str]) -> None:
    request, setting = session.request, session.setting
    session.progress(f"{', '.join(checks)} on {len(nodes)} node(s)")
    own = suite.Request(checks, request.level, request.duration, whole_node=setting.whole_node)
    tasks = {forgive: {"op": "suite", **own._replace(forgive=forgive)._asdict()} for forgive in (False, True)}
    settings = session.config.section(DeepSettings)
    seconds = SURVEY_SECONDS + _DCGM_SECONDS * ("dcgm" in checks)
    if set(checks) & set(suite.GPU_CHECKS):
        seconds += own.seconds(settings) + 600 + 6 * settings.silence_seconds
    answers = session.launcher.run([{node: tasks[node in setting.forgive]} for node in nodes], seconds)
    for node, answer in answers.items():
        if answer.problem:
            session.say([node], checks[0], Status.UNKNOWN, answer.problem)
            continue
        report = Report.from_json(answer.value["report"])
        session.reports[node] = report._replace(node=node, measurements=())
        session.samples += [Sample(m, answer.value["profile"], 1, node) for m in report.measurements]
        if answer.value["raw"]:
            session.raw[f"gpus-{node}.json"] = answer.value["raw"]


def _headlines(samples: Sequence[Sample]) -> list[Measurement]:
    """A check's totals where it has some, else its figures' medians over nodes and devices."""
    totals = [sample.measurement for sample in samples if sample.node is None]
    with_totals = {total.check for total in totals}
    others = (
        Sample(s.measurement._replace(device=None)) for s in samples if s.measurement.check not in with_totals
    )
    return totals + [sample.measurement for sample in medians(others)]


def _reports(nodes: Sequence[str], sessions: Sequence[Session]) -> list[Report]:
    """Every pass's findings, and the median of each figure at the largest node count."""
    figures: dict[str | None, list[Measurement]] = {node: [] for node in (None, *sessions[-1].nodes)}
    for sample in medians(s for each in sessions if each.nodes == sessions[-1].nodes for s in each.samples):
        figures[sample.node].append(sample.measurement)
    return [
        sessions[-1]
        .reports[node]
        ._replace(
            findings=tuple(
                _distinct(f for s in sessions if node in s.reports for f in s.reports[node].findings)
            ),
            measurements=tuple(figures[node]),
        )
        for node in nodes
    ]


def _distinct(findings: Iterable[Finding]) -> list[Finding]:
    """Of those that differ only in their figures, the last."""
    return list({(*f[:2], f.device, "".join(filter(str.isalpha, f.message))): f for f in findings}.values())
