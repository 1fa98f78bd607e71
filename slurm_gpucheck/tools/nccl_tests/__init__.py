"""Judging the output of nccl-tests' and rccl-tests' programs."""

import re

from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.tools.common import Judged, Unreadable, failed, first_line_with, last_line
from slurm_gpucheck.tools.labels import without_labels
from slurm_gpucheck.tools.nccl_tests.runs import Run, runs_in
from slurm_gpucheck.tools.registry import adapter

SOCKETS = re.compile(r"NCCL INFO Using network Socket|via NET/Socket")

_FAILURE = re.compile(r"Test (?:NCCL|CUDA|HIP) failure|Test timeout|(?:NCCL|Cuda) failure \w+\.cu:\d+")
_CALLER_OF_FAILURE = re.compile(r"Test failure \S+:\d+")
_HARDWARE = re.compile(
    r"uncorrectable (?:ECC|NVLink)|ECC error|unspecified launch failure|hardware stack error|GPU is lost"
    r"|fallen off|GPU requires reset|system not yet initialized|Got (?:completion|async event)"
    r"|peer GPU memory over nvlink",
    re.IGNORECASE,
)
# A wrong command, build or container. The other ranks then fail too, in words that would blame the node.
_OWN_TROUBLE = re.compile(
    r"(?:failure|WARN).{0,200}?(?:invalid device ordinal|invalid device function|invalid usage"
    r"|'invalid argument|out of memory|no kernel image|driver version is insufficient|unsupported toolchain"
    r"|no (?:CUDA|ROCm)-capable device|NoBinaryForGpu|named symbol not found|driver is a stub"
    r"|busy or unavailable|Duplicate GPU detected|no socket interface found|shared memory segment|/dev/shm"
    r"|ibv_(?:reg_mr|create_[cq][qp])\w* failed with error Cannot allocate memory)"
    r"|Invalid number of GPUs|Incompatible NCCL versions|is not supported by this test"
    r"|number of requested GPUs \(\d+\) is greater"
)


def read(text: str) -> Run:
    """The last run in some output."""
    return runs_in(without_labels(text))[-1]


@adapter("nccl-tests", check="nccl")
def judge(text: str) -> Judged:
    return _judge(text, "nccl-tests", in_place=False)


@adapter("rccl-tests", check="nccl")
def judge_rccl(text: str) -> Judged:
    """AMD states its floors for the in-place column."""
    return _judge(text, "rccl-tests", in_place=True)


def judge_either(text: str) -> Judged:
    """The two suites' programs have the same names, so only their output tells them apart."""
    return judge_rccl(text) if "rccl-tests: Version" in text else judge(text)


def _judge(text: str, tool: str, in_place: bool) -> Judged:
    """Every run must be sound. The figure is the last one at the largest size."""
    runs = runs_in(text)
    if any(run.has_wrong_values for run in runs):
        return failed(f"{tool} found wrong values", Action.INSPECT)
    if failure := _failure(text):
        return failed(f"{tool} failed: {failure}")
    if any(run.below_minimum for run in runs):
        return failed(f"{tool} failed: below NCCL_TESTS_MIN_BW")
    rows = [row for run in runs for row in run.rows]
    if not rows:
        raise Unreadable(f"it has no table of results: {_why_no_table(text)}")
    if not all(run.is_complete for run in runs):
        raise Unreadable("it is cut off before the end of its table")

    largest = max(reversed(rows), key=lambda row: row.size)
    busbw = largest.in_place if in_place else largest.busbw
    hosts = set(runs[-1].hosts.values())
    proof = f"busbw {busbw:g} GB/s at {largest.size:,} bytes"
    if hosts:
        proof += f", {counted(len(runs[-1].hosts), 'rank')} on {counted(len(hosts), 'host')}"
    if doubt := _doubt(runs, busbw):
        finding = Finding("", Status.UNKNOWN, f"{proof}: {doubt}")
    elif len(hosts) > 1 and SOCKETS.search(text):
        finding = Finding("", Status.WARN, f"{proof}: NCCL fell back to sockets", Action.CONFIG)
    elif all(run.validated for run in runs):
        finding = Finding("", Status.PASS, proof)
    else:
        finding = Finding("", Status.PASS, f"{proof}; values were not validated")
    return Judged([finding], [Measurement("busbw", busbw, "GB/s")])


def _failure(text: str) -> str:
    """The line that says why a run failed, if one did. Raises Unreadable where the node is not at fault."""
    failure = first_line_with(_FAILURE, text) or first_line_with(_CALLER_OF_FAILURE, text)
    if not failure:
        return ""
    if hardware := first_line_with(_HARDWARE, text):
        return hardware
    if trouble := first_line_with(_OWN_TROUBLE, text):
        raise Unreadable(f"its command, build or environment is wrong: {trouble}")
    return failure


def _why_no_table(text: str) -> str:
    """mpirun explains itself between two rules, and its first line there says the most."""
    explanation = re.search(r"^-{20,}\n(.+)", text, re.MULTILINE)
    if explanation:
        return explanation[1]
    return first_line_with(_OWN_TROUBLE, text) or f"it ends: {last_line(text)}"


def _doubt(runs: list[Run], busbw: float) -> str:
    """Why figures that look good prove nothing."""
    if _ran_alone(runs):
        return "each process or node ran alone: is nccl-tests built with MPI=1, for this launcher?"
    if busbw == 0 or any(len(run.hosts) == 1 for run in runs):
        return "nothing crossed a link"
    if any(sorted(run.hosts) != list(range(len(run.hosts))) for run in runs):
        return "some ranks are missing from its list"
    return ""


def _ran_alone(runs: list[Run]) -> bool:
    """Without MPI each process counts its ranks from 0, and prints a table of its own."""
    if any(len(set(run.ranks)) > len(run.hosts) for run in runs):
        return True
    hosts_of_runs = [set(run.hosts.values()) for run in runs]
    all_hosts = set().union(*hosts_of_runs)
    return len(all_hosts) > 1 and all(len(hosts) <= 1 for hosts in hosts_of_runs)
