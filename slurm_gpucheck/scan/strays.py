"""Finding, in a scan, the nodes that are not in their rack's NVLink domain."""

from slurm_gpucheck.deep.cluster_under_test import Pass
from slurm_gpucheck.deep.context import RunContext
from slurm_gpucheck.model.rack import Rack, majority_domain, stray
from slurm_gpucheck.slurm.racks import members


def set_apart(context: RunContext, found: Pass) -> list[str]:
    """Each fails. The caller keeps them from the tests, in which they would only slow their partners."""
    domains = {node: report.domain for node, report in found.reports.items() if report.domain}
    domains |= {node: survey.domain for node, survey in found.surveys.items() if survey.domain}
    strays = []
    for name, nodes in members(context.racks).items():
        known = {node: domains[node] for node in nodes if node in domains}
        rack = Rack(name, tuple(nodes), majority_domain(known, len(nodes)))
        for node, domain in known.items():
            if rack.domain and domain != rack.domain:
                found.add(node, stray(domain, rack))
                strays.append(node)
    return strays
