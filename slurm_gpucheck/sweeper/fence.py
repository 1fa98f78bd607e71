"""Running a job on drained nodes while no user's job can start there.

A reservation goes up first and comes down last. Within it the nodes are undrained only until our job has
started. Whatever cuts this short, `Fence.close` and `settle` put it right, and may be repeated.
"""

import secrets
import shlex
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping

from slurm_gpucheck.history.model import Record
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.remote.steps import Cancelled
from slurm_gpucheck.scan.allocation import common_partitions, gpu_request
from slurm_gpucheck.slurm.model import Node, fence_name
from slurm_gpucheck.sweeper import policy, reasons
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.planning import Batch
from slurm_gpucheck.sweeper.policy import Step
from slurm_gpucheck.system.hostlist import fold

_POLL_SECONDS = 0.1
_END_SECONDS = 15.0
# Should the sweeper die as the job starts, the job drains its nodes again by itself.
_SCRIPT = """#!/bin/sh
sleep 3
for node in {nodes}; do
    case $({sinfo} --noheader --all --Node --nodes="$node" --Format=StateComplete:) in
        *drain* | *down* | *fail* | "") ;;
        *) {scontrol} update nodename="$node" state=drain reason="gpucheck: testing" ;;
    esac
done
exec sleep infinity
"""


def name_for(batch: Batch, at: policy.Situation) -> str:
    recent = (r for r in batch.records.values() if r.storm or at.now - r.since <= at.window)
    causes = Counter(check for record in recent if (check := reasons.parsed(record.reason).check))
    return fence_name(secrets.token_hex(4), len(batch.everyone) - len(batch.records), causes)


class Fence:
    def __init__(self, context: Context, name: str) -> None:
        self.context, self.slurm, self.name = context, context.slurm, name

    def open(self, batch: Batch, minutes: int, stop: threading.Event) -> str:
        """Returns the id of the running job. Raises Cancelled if a node changed hands meanwhile."""
        slurm, nodes = self.slurm, (*batch.nodes, *batch.partners)
        slurm.reserve(self.name, batch.everyone)
        programs = {name: shlex.quote(slurm.runner.program(name)) for name in ("sinfo", "scontrol")}
        job_id = slurm.submit(
            _SCRIPT.format(nodes=shlex.join(batch.records), **programs),
            "--job-name=gpucheck", f"--reservation={self.name}", f"--nodelist={fold(batch.everyone)}",
            f"--nodes={len(nodes)}", f"--partition={common_partitions(nodes)}", "--exclusive", "--mem=0",
            f"--time={minutes}", "--time-min=1", "--no-requeue", "--no-kill", "--chdir=/",
            "--output=/dev/null", *filter(None, [gpu_request(nodes)]),
        )  # fmt: skip
        fresh = slurm.nodes(batch.everyone)
        if len(fresh) < len(nodes) or not all(_is_as_planned(node, batch) for node in fresh):
            raise Cancelled("a node changed before its test began")
        if down := [node.name for node in fresh if "down" in node.states]:
            slurm.revive(down)
        if drained := [name for name in batch.records if name not in down]:
            slurm.undrain(drained)
        self._await_start(batch, job_id, stop)
        at, testing = self.context.situation(), defaultdict(list)
        for node in slurm.nodes(list(batch.records)):
            if not node.out_of_service:
                record = batch.records[node.name]
                cause = reasons.parsed(record.reason).check
                testing[at.written(Reason(reasons.TESTING, f"in job {job_id}", cause), record)].append(
                    node.name
                )
        for place, (reason, names) in enumerate(testing.items()):
            if names := [n.name for n in slurm.nodes(names) if not n.out_of_service] if place else names:
                slurm.drain(names, reason)
        return job_id

    def _await_start(self, batch: Batch, job_id: str, stop: threading.Event) -> None:
        context, began = self.context, self.context.now()
        while True:
            job = next(iter(self.slurm.jobs(f"--jobs={job_id}")), None)
            if job and job.state == "running" and job.reason != "Prolog":
                return
            if not job or job.state not in ("pending", "configuring", "running"):
                raise GpucheckError("the test job ended as it began: does the site's prolog fail?")
            if stop.is_set():
                raise Cancelled("the test was stopped")
            if context.now() - began > 2 and any(
                node.out_of_service for node in self.slurm.nodes(batch.everyone)
            ):
                raise GpucheckError("a node left service before the test job started")
            if context.now() - began > context.settings.start_seconds:
                raise GpucheckError(
                    f"the test job did not start in {context.settings.start_seconds:g} s: {job.reason}"
                )
            context.sleep(_POLL_SECONDS + (context.now() - began) / 10)

    def end_job(self) -> None:
        """A job that stays completing, as on a dead node, can no longer do harm."""
        self.slurm.cancel(f"--reservation={self.name}")
        deadline = self.context.now() + _END_SECONDS
        while self.slurm.jobs(f"--reservation={self.name}") and self.context.now() < deadline:
            self.context.sleep(_POLL_SECONDS)

    def close(self) -> None:
        self.slurm.delete_reservation(self.name)


def _is_as_planned(node: Node, batch: Batch) -> bool:
    if record := batch.records.get(node.name):
        return reasons.still_has(node, record.reason) and (node.idle or "down" in node.states)
    return node.idle and not node.out_of_service


def settle(context: Context, records: Mapping[str, Record], steps: Mapping[str, Step]) -> None:
    """Gives each fenced node its verdict, unless someone else has given it a reason meanwhile."""
    groups = defaultdict(list)
    for name, step in steps.items():
        groups[step.record.reason if step.record else None].append(name)
    for reason, names in groups.items():
        fresh = context.slurm.nodes(names)
        ours = [node for node in fresh if reasons.is_free_to_write(node, records[node.name].reason)]
        if reason is None:  # a node on which Slurm saw trouble after the test has not earned its return
            troubled = [node.name for node in ours if node.out_of_service and not node.our_reason]
            if passed := [node.name for node in ours if node.name not in troubled]:
                context.slurm.undrain(passed)
            if troubled:
                at, problem = context.situation(), "Slurm saw trouble at the end of the test"
                settle(
                    context,
                    records,
                    {name: policy.interrupted(records[name], at, problem) for name in troubled},
                )
            ours, names = [n for n in ours if n.name in passed], [n for n in names if n not in troubled]
        elif stale := [node.name for node in ours if not reasons.still_has(node, reason)]:
            context.slurm.drain(stale, reason)
        written = {node.name for node in ours}
        for name in names:
            context.keep(
                name, steps[name] if name in written else Step(records[name]._replace(stage=policy.WAITING))
            )
