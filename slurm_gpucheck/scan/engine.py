"""Running a request on some nodes: each node count, each iteration, each check."""

import time
from collections.abc import Mapping, Sequence

from slurm_gpucheck.baseline.model import Sample
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.deep import registry
from slurm_gpucheck.deep.cluster.wrong_results import latch_on_nodes
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest, Pass
from slurm_gpucheck.deep.context import RunContext
from slurm_gpucheck.deep.node_checks import NodeChecks
from slurm_gpucheck.deep.registry import DeepCheck
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.deep.survey import TakeSurvey
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.remote.steps import Cancelled
from slurm_gpucheck.remote.task import Answer, R
from slurm_gpucheck.scan import outcome, strays
from slurm_gpucheck.scan.outcome import Outcome

_SURVEY_SECONDS = 90.0


def run(context: RunContext, request: Request, nodes: Sequence[str]) -> Outcome:
    """`nodes` includes the partners, which get no report. Raises GpucheckError for an unknown check."""
    checks = _checks_of(context.config, request)
    counts = request.counts or (len(nodes),)
    passes: dict[str, Pass] = {}
    for count in counts:
        for iteration in range(1, request.iterations + 1):
            if passes:
                time.sleep(request.settings(ScanSettings).pause_seconds)
            folder = ""
            if len(counts) > 1 or request.iterations > 1:
                context.progress(f"{counted(count, 'node')}, iteration {iteration} of {request.iterations}")
                folder = f"{count}-nodes-iteration-{iteration}/"
            passes[folder] = found = Pass({node: Report(node, deep=True) for node in nodes[:count]})
            _on_each_node(context, request, [check for check in checks if not check.needs_partners], found)
            _across_nodes(context, request, [check for check in checks if check.needs_partners], found)
    return outcome.of(context, request, passes)


def longest_seconds(config: Config, request: Request) -> float:
    """The time to allow a run: each check's limit, with a few rounds that hang in each check of pairs."""
    checks = _checks_of(config, request)
    own = tuple(check.name for check in checks if not check.needs_partners)
    seconds = sum(check.time_limit(config, request) for check in checks if check.needs_partners)
    seconds += NodeChecks(own, request.level, request.duration).time_limit(config) + _SURVEY_SECONDS
    seconds += request.settings(ScanSettings).pause_seconds
    return seconds * request.iterations * max(1, len(request.counts))


def _checks_of(config: Config, request: Request) -> list[DeepCheck]:
    known = registry.all_deep_checks(config)
    return [known[name] for name in registry.select(config, request.checks)] if request.checks else []


def _on_each_node(context: RunContext, request: Request, checks: Sequence[DeepCheck], found: Pass) -> None:
    names = tuple(check.name for check in checks)
    nodes = [node for node in found.reports if node not in context.partners]
    if not names or not nodes:
        return
    context.progress(f"{', '.join(names)} on {counted(len(nodes), 'node')}")
    required = {node: context.required_of(node, request.named) for node in nodes}
    tasks = {
        each: NodeChecks(
            names, request.level, request.duration, each, context.whole_node, may_drain=context.may_drain
        )
        for each in set(required.values())
    }
    seconds = tasks[required[nodes[0]]].time_limit(context.config)
    answers = context.launcher.run([{node: tasks[required[node]]} for node in nodes], seconds)
    for node, result in _values(answers, checks, found).items():
        found.reports[node] = result.report._replace(node=node, measurements=())
        found.samples += [Sample(each, result.profile, 1, node) for each in result.report.measurements]
        if result.raw:
            found.raw[f"gpus-{node}.json"] = result.raw


def _across_nodes(context: RunContext, request: Request, checks: Sequence[DeepCheck], found: Pass) -> None:
    if not checks:
        strays.set_apart(context, found)
        return
    settings = request.settings(ScanSettings)
    tools = frozenset(tool for check in checks for tool in (*check.needs, *check.may_use))
    task = TakeSurvey(tools, settings.interfaces, settings.nccl_tests, context.whole_node)
    answers = context.launcher.run([{node: task} for node in found.reports], _SURVEY_SECONDS)
    found.surveys = _values({node: answers[node] for node in found.reports}, checks, found)
    for node in strays.set_apart(context, found):
        found.surveys.pop(node, None)
    for check in checks:
        cluster = ClusterUnderTest(check, context, request, found)
        if cluster.subjects:
            _run_check(cluster)
            latch_on_nodes(context, found, check.name)


def _run_check(cluster: ClusterUnderTest) -> None:
    """Whatever goes wrong with one check, the others still run."""
    try:
        cluster.check.function(cluster, **cluster.check.options(cluster.config))
    except Cancelled:
        raise
    except GpucheckError as error:
        cluster.report(cluster.subjects, Status.UNKNOWN, str(error))
    except Exception as error:
        cluster.report(cluster.subjects, Status.UNKNOWN, f"the check {cluster.name} broke: {error!r}")
    without_verdict = [node for node in cluster.subjects if not cluster.has_verdict(node)]
    cluster.report(without_verdict, Status.UNKNOWN, "it gave no result")


def _values(answers: Mapping[str, Answer[R]], checks: Sequence[DeepCheck], found: Pass) -> dict[str, R]:
    """A node with no value is `unknown` in each check, and takes no part in any other node's."""
    values = {}
    for node, answer in answers.items():
        if answer.upgrade:
            found.upgrades[node] = answer.upgrade
        if answer.value is None:
            found.add(node, *(Finding(check.name, Status.UNKNOWN, answer.problem) for check in checks))
        else:
            values[node] = answer.value
    return values
