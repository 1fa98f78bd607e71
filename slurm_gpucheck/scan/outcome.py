"""What a run has found, over all its node counts and iterations."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.baseline import site
from slurm_gpucheck.baseline.model import Sample, medians
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.deep.cluster_under_test import HeatMap, JudgedTrial, Pass
from slurm_gpucheck.deep.context import RunContext
from slurm_gpucheck.deep.request import Request, Tables
from slurm_gpucheck.model.results import Finding, Measurement, Report, Status, worst
from slurm_gpucheck.remote import codec
from slurm_gpucheck.remote.task import Upgrade


class Outcome(NamedTuple):
    reports: list[Report]
    shared: list[Finding] = []  # about the fabric, the file system or the whole set
    samples: list[Sample] = []
    scaling: list[tuple[int, Measurement]] = []  # by the number of nodes in the pass
    pairs: list[JudgedTrial] = []
    heat_map: HeatMap | None = None
    raw: dict[str, object] = {}  # text or JSON, by file name
    tables: Tables = {}  # the settings that were in effect
    upgrades: dict[str, Upgrade] = {}  # the nodes, partners too, that speak another version of the protocol

    @property
    def status(self) -> Status:
        """A node whose checks all do not apply leaves no gap, as long as something ran."""
        findings = (*self.shared, *(finding for report in self.reports for finding in report.findings))
        return worst((finding.status for finding in findings), needs_proof=True)


def of(context: RunContext, request: Request, by_folder: Mapping[str, Pass]) -> Outcome:
    """`by_folder` has the passes in order, each by the folder for its raw files."""
    passes = list(by_folder.values())
    last = passes[-1]
    samples = [sample for each in passes for sample in each.samples if sample.node not in context.partners]
    shared = _distinct(finding for each in passes for finding in each.shared)
    return Outcome(
        reports=_reports([node for node in last.reports if node not in context.partners], passes),
        shared=shared + _totals_against_baseline(context.config, samples),
        samples=samples,
        scaling=[(len(each.reports), figure) for each in passes for figure in _headlines(each.samples)],
        pairs=last.pairs,
        heat_map=last.heat_map,
        raw={folder + name: text for folder, each in by_folder.items() for name, text in each.raw.items()},
        tables=request.tables | {"scan": codec.encode(request.settings(ScanSettings))} | last.tables,
        upgrades={node: side for each in passes for node, side in each.upgrades.items()},
    )


def _totals_against_baseline(config: Config, samples: Sequence[Sample]) -> list[Finding]:
    totals, findings = [sample for sample in samples if sample.node is None], []
    for profile, nodes in dict.fromkeys((total.profile, total.nodes) for total in totals):
        figures = [total.measurement for total in totals if (total.profile, total.nodes) == (profile, nodes)]
        findings += site.judge(config, figures, profile, nodes, whole_run=True)
    return [finding for finding in findings if finding.status is not Status.SKIP]


def _headlines(samples: Sequence[Sample]) -> list[Measurement]:
    """A check's totals where it has some, else its figures' medians over nodes and devices."""
    totals = [sample.measurement for sample in samples if sample.node is None]
    with_totals = {total.check for total in totals}
    others = [sample.measurement for sample in samples if sample.measurement.check not in with_totals]
    over_devices = medians(Sample(figure._replace(device=None)) for figure in others)
    return totals + [sample.measurement for sample in over_devices]


def _reports(nodes: Sequence[str], passes: Sequence[Pass]) -> list[Report]:
    """Every pass's findings, and the median of each figure at the largest node count."""
    last = passes[-1]
    at_full_size = [each for each in passes if len(each.reports) == len(last.reports)]
    figures: dict[str | None, list[Measurement]] = {node: [] for node in (None, *last.reports)}
    for sample in medians(sample for each in at_full_size for sample in each.samples):
        figures[sample.node].append(sample.measurement)
    reports = []
    for node in nodes:
        own = [each.reports[node] for each in passes if node in each.reports]
        findings = _distinct(finding for report in own for finding in report.findings)
        reports.append(own[-1]._replace(findings=tuple(findings), measurements=tuple(figures[node])))
    return reports


def _distinct(findings: Iterable[Finding]) -> list[Finding]:
    """Of those that differ only in their figures, the last."""

    def without_figures(finding: Finding) -> tuple[object, ...]:
        return finding.check, finding.status, finding.device, "".join(filter(str.isalpha, finding.message))

    return list({without_figures(finding): finding for finding in findings}.values())
