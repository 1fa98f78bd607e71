"""Clearing the comment of a held-back drain from a node that no longer has the fault.

A hook clears the comments that it remembers. One that a node forgot in a diskless boot, or that `scan`
wrote, would stay for good, and could keep a storm open.
"""

import threading
from functools import partial

from slurm_gpucheck.model.reason import Withheld
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.remote.fast_checks import FastChecks
from slurm_gpucheck.sweeper import node_tasks
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job

_DUTY = "withheld"
_NODES_AT_ONCE = 32
_LONGEST_SECONDS = 300.0


@duty(_DUTY)
def verify_withheld(view: View) -> Job | None:
    every = min(_LONGEST_SECONDS, view.at.storm_window)
    claims = {}
    for node in view.nodes.values():
        withheld = Withheld.parse(node.comment) if node.comment else None
        if not withheld or withheld.why == "observe" or withheld.reason.check in view.at.checks.deep:
            continue
        if node.answers and node.name not in view.busy and view.workers.may_try(_DUTY, node.name, every):
            claims[node.name] = withheld
    names = due_among(view, _DUTY, list(claims)[:_NODES_AT_ONCE], every)
    return partial(_verify, view, {name: claims[name] for name in names}) if names else None


def _verify(view: View, claims: dict[str, Withheld], stop: threading.Event) -> None:
    context = view.context
    steps = context.steps(context.config, None, stop)
    for name, answer in steps.each(list(claims), FastChecks(), node_tasks.SECONDS).items():
        report, owed = answer.value, claims[name].reason.owed
        if report is None or any(finding.check in owed for finding in report.findings):
            continue
        if report.status is Status.UNKNOWN and not owed.isdisjoint(view.at.checks.about_gpus):
            continue  # outside a job, a device cgroup hides the GPUs
        node = context.slurm.node(name)
        if Withheld.parse(node.comment) == claims[name]:
            context.door.show_withheld(node, None)
