"""What Slurm recorded of a job, and what the hooks found on its nodes."""

import re
from collections.abc import Sequence

from slurm_gpucheck.history.model import Event
from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, State
from slurm_gpucheck.jobs.wording import advice_to_test, nodes_in_words
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.slurm.model import JobDetails

# Check -> the cause that its failure stands for. The first pattern that fits counts; any other is the host.
_CAUSES = (
    # These are about the node's next job or its speed, so they explain no job's death.
    (r"leftover-.*|job-changes|persistence|.*-mode|power-.*|pcie-width|port-(rate|width)|acs", Cause.NONE),
    (r"amd-(partition|capacity|pcie-speed)|unknown-accelerator|clique", Cause.NONE),
    (r"mount.*|disk.*|nvme.*|storage|ingest|lustre.*|filesystem.*|scratch.*", Cause.STORAGE),
    (r"file-system|file-server|free-space", Cause.STORAGE),
    (r"port-.*|nic-.*|efa.*|roce-.*|interface|bond|net|rdma.*|rails|gpudirect|ib-.*", Cause.NETWORK),
    (
        r"s?xid|gpu-.*|ecc.*|sram|row-remap|retired-pages|repair|recovery-action|off-bus|driver.*|nvlink.*"
        r"|fabric.*|imex.*|pcie-replays|temperature|slowdown|memory|compute|bandwidth|dcgm.*|amd.*|xgmi.*"
        r"|c2c|wrong-result",
        Cause.GPU,
    ),
)


def cause_of_check(check: str) -> Cause:
    return next((cause for pattern, cause in _CAUSES if re.fullmatch(pattern, check)), Cause.HOST)


def finding_in_words(event: Event) -> str:
    return f"{event.node}: {event.message} [{event.check}]"


def judge_findings(findings: Sequence[Event]) -> Diagnosis | None:
    """The node faults that can end a job. The earliest decides the cause."""
    faults = [
        event
        for event in sorted(findings, key=lambda event: event.time)
        if event.status == Status.FAIL and cause_of_check(event.check or "") is not Cause.NONE
    ]
    if not faults:
        return None
    first_of_each = {event.node: event for event in reversed(faults)}
    culprits = tuple(
        Culprit(None, node, event.device, f"{event.message} [{event.check}]", True)
        for node, event in sorted(first_of_each.items())
    )
    summary = f"The health checks found a fault on {nodes_in_words(first_of_each)} during the job."
    advice = f"Resubmit the job. `gpucheck why {faults[0].node}` shows whether the node is out of service."
    cause = cause_of_check(faults[0].check or "")
    return Diagnosis(State.FAILED, cause, Confidence.HIGH, summary, culprits, (advice,))


def record_in_words(job: JobDetails) -> str:
    words = f"Slurm's record: {job.state.upper()}, exit code {job.exit_code}"
    if job.signal:
        words += f", signal {job.signal}"
    if job.derived_exit_code > job.exit_code:
        words += f"; a step ended with {job.derived_exit_code}"
    if job.restarts:
        words += f"; restarts: {job.restarts}"
    return words


def ended_well(job: JobDetails) -> bool:
    """A batch script can exit with 0 after its step has failed."""
    return job.state in ("completed", "completing") and not (
        job.exit_code or job.signal or job.derived_exit_code
    )


def judge_slurm_fault(job: JobDetails, nodes: Sequence[str]) -> Diagnosis | None:
    """The states in which Slurm itself knows the cause."""
    if job.state in ("node_fail", "boot_fail"):
        failed = job.failed_node or (nodes[0] if len(nodes) == 1 else None)
        if failed is None:
            summary = "One of the job's nodes failed. Slurm's record does not say which."
            advice = "Resubmit the job. `sinfo -R` lists the nodes that are down."
            return Diagnosis(State.FAILED, Cause.HOST, Confidence.HIGH, summary, (), (advice,))
        culprits = (Culprit(None, failed, None, "Slurm recorded it as the failed node", True),)
        summary = f"The node {failed} failed under the job."
        return Diagnosis(
            State.FAILED, Cause.HOST, Confidence.HIGH, summary, culprits, (advice_to_test(culprits),)
        )
    if job.state == "out_of_memory":
        advice = "Ask for more memory (--mem), or use fewer data loader workers."
        summary = "The job used more host memory than it had asked for."
        return Diagnosis(State.FAILED, Cause.APPLICATION, Confidence.HIGH, summary, (), (advice,))
    return None


def judge_slurm_end(job: JobDetails) -> Diagnosis:
    """For a job that did not end well, when nothing else says more."""
    if not job.nodes:
        summary = f"The job ({job.state.upper()}) has had no nodes, so there is nothing to judge."
        return Diagnosis(State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, summary)
    if job.state in ("timeout", "deadline"):
        advice = (
            "Ask for more time. If its output ends long before the limit, it hung: look at it while it runs."
        )
        summary = "The job reached its time limit."
        return Diagnosis(State.FAILED, Cause.APPLICATION, Confidence.MEDIUM, summary, (), (advice,))
    if job.state in ("cancelled", "preempted", "requeued", "revoked"):
        summary = f"The job was {job.state}. Nothing shows a fault, nor whether it was still at work."
        return Diagnosis(State.UNKNOWN, Cause.NONE, Confidence.MEDIUM, summary)
    if job.state not in ("failed", "completed", "completing", "special_exit"):
        summary = f"Slurm gives the job's state as {job.state.upper()}, and there is nothing to judge."
        return Diagnosis(State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, summary)
    summary = "The job ended with an error. Nothing that was read says why, or singles out a rank."
    advice = "If its steps wrote their output elsewhere, add those files with --with PATH."
    return Diagnosis(State.FAILED, Cause.UNKNOWN, Confidence.LOW, summary, (), (advice,))
