"""Running a batch's deep checks with the engine of `scan`."""

from collections.abc import Mapping, Sequence

from slurm_gpucheck.deep.context import RunContext
from slurm_gpucheck.deep.request import Request, tables_of
from slurm_gpucheck.history.model import Event
from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.scan import engine
from slurm_gpucheck.sweeper import debt
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.planning import Batch
from slurm_gpucheck.sweeper.situation import Situation


def seconds(context: Context, batch: Batch) -> float:
    """The longest that the batch's deep checks can take."""
    return engine.longest_seconds(context.config, _request(context, batch))


def run(
    context: Context,
    batch: Batch,
    incidents: Mapping[str, Incident],
    names: Sequence[str],
    steps: Steps,
    switches: Mapping[str, str],
    at: Situation,
) -> dict[str, Report]:
    """On those of the batch's nodes that have passed the fast checks."""
    partners = [node.name for node in batch.partners]
    run_context = RunContext(
        context.config,
        steps,
        switches,
        partners=partners,
        owed={name: incident.owed.intersection(at.checks.deep) for name, incident in incidents.items()},
        required={name: debt.required(incident, at) for name, incident in incidents.items()},
        whole_node=True,
        may_drain=True,
    )
    outcome = engine.run(run_context, _request(context, batch), [*names, *partners])
    notable = [finding for finding in outcome.shared if finding.status is not Status.PASS]
    context.archive.keep({}, *(Event.of(finding, context.now(), "", "sweeper") for finding in notable))
    reports = {}
    for report in outcome.reports:
        # The fast checks always run, but they prove a suite only if the site has put them in it.
        if debt.FAST not in batch.checks and report.status is Status.UNKNOWN:
            gap = Finding("suite", Status.UNKNOWN, "the suite gave no proof")
            report = report._replace(findings=(*report.findings, gap))
        reports[report.node] = report
    return reports


def _request(context: Context, batch: Batch) -> Request:
    checks = tuple(check for check in batch.checks if check != debt.FAST)
    if batch.burn_in_seconds:
        return Request(checks, "full", batch.burn_in_seconds, tables=tables_of(context.config))
    return Request(checks, context.settings.level, tables=tables_of(context.config))
