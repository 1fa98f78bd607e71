"""Running `dcgmi diag` on the GPUs that are ours, and on no others."""

import re
import shutil
from collections.abc import Mapping, Sequence

from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.probes.pci import normal_address
from slurm_gpucheck.system import process
from slurm_gpucheck.tools.dcgm.verdict import judge

TIME_LIMITS = {1: 180, 2: 900, 3: 3600, 4: 4 * 3600}  # seconds, by level
# The test runs under nv-hostengine, and only dcgmi's handler of SIGTERM stops it. That waits up to 25 s.
STOP_SECONDS = 30
_DISCOVERY_SECONDS = 60
_LISTED_GPU = re.compile(r"^\| *(\d+) *\|(.*(?:\n\| +\|.*)*)", re.MULTILINE)
_NO_HOST_ENGINE = "unable to establish a connection"


def run(level: int, gpus: Sequence[Gpu]) -> tuple[list[Finding], str]:
    """The findings, each with its GPU's address, and dcgmi's output."""
    program = shutil.which("dcgmi")
    if program is None:
        return [Finding("dcgm", Status.SKIP, "dcgmi is not installed")], ""
    if not gpus:  # an empty list would mean every GPU of the host
        return [Finding("dcgm", Status.SKIP, "there is no GPU to test")], ""

    discovery = process.run([program, "discovery", "-l"], _DISCOVERY_SECONDS)
    listing = discovery.output + discovery.errors
    if _NO_HOST_ENGINE in listing.lower() and all(gpu.uuid for gpu in gpus):
        # DCGM 4 then starts an engine inside dcgmi, which numbers the GPUs as we do. Naming them by
        # UUID keeps the load on ours even if nv-hostengine comes up in between.
        by_id = {gpu.number: gpu for gpu in gpus}
        selection = [str(gpu.uuid) for gpu in gpus]
    else:
        by_id = _by_dcgm_id(gpus, listing)
        selection = [str(number) for number in by_id]
    if unlisted := [gpu.address or gpu.label for gpu in gpus if gpu not in by_id.values()]:
        cause = f"does not list {', '.join(unlisted)}" if discovery.code == 0 else f"failed: {discovery.why}"
        return [Finding("dcgm", Status.UNKNOWN, f"nothing ran, as `dcgmi discovery -l` {cause}")], listing

    command = [program, "diag", "-r", str(level), "-j", "-i", ",".join(selection)]
    ended = process.run(command, TIME_LIMITS[level], stop_seconds=STOP_SECONDS)
    return [_with_our_gpu(finding, by_id) for finding in _findings(ended)], ended.output


def _by_dcgm_id(gpus: Sequence[Gpu], listing: str) -> dict[int, Gpu]:
    """DCGM's ids are the host's, while a job's cgroup numbers its GPUs from 0."""
    by_id = {}
    for number, description in _LISTED_GPU.findall(listing):
        uuid = re.search(r"UUID: *(GPU-[\w-]+)", description)
        address = re.search(r"PCI Bus ID: *(\S+)", description)
        for gpu in gpus:
            if uuid and gpu.uuid:
                is_same = uuid[1].lower() == gpu.uuid.lower()
            else:
                is_same = address is not None and normal_address(address[1]) == gpu.address
            if is_same:
                by_id[int(number)] = gpu
    return by_id


def _findings(ended: process.Ended) -> list[Finding]:
    if ended.code is None:
        return [Finding("dcgm", Status.UNKNOWN, "dcgmi did not finish in time, and was stopped")]
    findings = judge(ended.output if ended.output.strip() else ended.why).findings
    if ended.code != 0 and all(finding.status in (Status.PASS, Status.SKIP) for finding in findings):
        message = f"dcgmi exited with {ended.code}, but names no fault"
        findings.append(Finding("dcgm", Status.UNKNOWN, message))
    return findings


def _with_our_gpu(finding: Finding, by_id: Mapping[int, Gpu]) -> Finding:
    for number, gpu in by_id.items():
        if finding.device == f"GPU{number}":
            message = f"{gpu.label}{finding.message.removeprefix(finding.device)} ({gpu.address})"
            return finding._replace(message=message, device=gpu.address, serial=gpu.serial)
    return finding
