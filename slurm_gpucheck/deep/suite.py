"""The deep checks that one node runs by itself: fast, memory, compute, bandwidth and dcgm."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.baseline import site
from slurm_gpucheck.checks.registry import unknown
from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.deep.gpu import faults, judge, measure, under_load
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Finding, Measurement, Report, Status
from slurm_gpucheck.model.snapshot import Gpu, Snapshot
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.tools import dcgm

GPU_CHECKS = ("memory", "compute", "bandwidth")
LOCAL_CHECKS = ("fast", *GPU_CHECKS, "dcgm")


class Request(NamedTuple):
    checks: Sequence[str]
    level: str = "quick"
    duration: float | None = None  # seconds of load, in place of the level's
    gpus: Sequence[str] = ()  # numbers, addresses or UUIDs; by default, all that this process may use
    inject: Sequence[str] = ()
    forgive: bool = False  # judge as if latched faults had been cleared
    whole_node: bool = False  # a GPU that is hidden from us leaves a gap in the proof

    def seconds(self, settings: DeepSettings) -> float:
        return self.duration or (settings.full_seconds if self.level == "full" else settings.quick_seconds)


class Result(NamedTuple):
    report: Report
    raw: dict[str, Any]  # the workers' and the tools' own figures


def fast(config: Config, forgive: bool = False) -> Report:
    report, node, *_ = fast_checks.run_checks(config, "deep", forgive=forgive)
    seen = f"no fault in {len(node.gpus)} GPU(s) and {len(node.network.ports)} RDMA port(s)"
    proof = () if report.failures else (Finding("fast", Status.PASS, seen),)
    return report._replace(findings=(*report.findings, *proof), deep=True)


def run(config: Config, request: Request, progress: Callable[[str], None] = lambda text: None) -> Result:
    findings: list[Finding] = []
    measurements: list[Measurement] = []
    raw: dict[str, Any] = {}
    if "fast" in request.checks:
        progress("fast checks")
        report = fast(config, request.forgive)
        findings += report.findings
    loads = [check for check in (*GPU_CHECKS, "dcgm") if check in request.checks]
    if loads or "fast" not in request.checks:
        node, profile = fast_checks.read_node(config), fast_checks.current_profile(config)
        report = fast_checks.report_of(node, [])
        gpus, refusals = usable_gpus(config, node, request)
        findings += [refusal._replace(check=check) for check in loads for refusal in refusals]
        planted = faults.planted(request.inject, loads, [gpu.number for gpu in gpus])
        if gpus and loads:
            found, measurements, raw = _load(config, request, node, profile, gpus, planted, progress)
            findings += found
    return Result(report._replace(findings=tuple(findings), measurements=tuple(measurements), deep=True), raw)


def _load(
    config: Config,
    request: Request,
    node: Snapshot,
    profile: Profile,
    gpus: list[Gpu],
    planted: dict[int, str],
    progress: Callable[[str], None],
) -> tuple[list[Finding], list[Measurement], dict[str, Any]]:
    settings, full = config.section(DeepSettings), request.level == "full"
    findings: list[Finding] = []
    measurements: list[Measurement] = []
    raw: dict[str, Any] = {}
    if checks := [check for check in GPU_CHECKS if check in request.checks]:
        measured = measure.measure(gpus, checks, settings, full, request.seconds(settings), planted, progress)
        findings, measurements = judge.judge(
            measured, checks, profile, settings.peer_percent, node.driver.cuda
        )
        findings += site.judge(config, measurements, profile.name)
        raw = {"gpus": {each.gpu.address: each.results for each in measured.gpus}, "pairs": measured.pairs}
    if "dcgm" in request.checks:
        progress("dcgm")
        found, raw["dcgm"] = dcgm.run(settings.dcgm_full_level if full else settings.dcgm_level, gpus)
        findings += found
    after, tested = fast_checks.read_node(config), [gpu.address for gpu in gpus]
    findings += under_load.changes(node, after, tested, Runner(config), profile, settings.corrected_ecc_limit)
    findings += [
        Finding("inject", Status.SKIP, f"GPU{n} had the fault {f} planted") for n, f in planted.items()
    ]
    return findings, measurements, raw


def usable_gpus(config: Config, node: Snapshot, request: Request) -> tuple[list[Gpu], list[Finding]]:
    """The GPUs that can be put under load, and why the others cannot."""
    on_bus = [device for device in node.pci if device.kind == "gpu" and not device.excluded]
    hidden = sum(device.hidden for device in on_bus)
    if node.driver.hung_call or node.driver.problem or (len(on_bus) > hidden and not node.gpus):
        return [], [unknown(None, "NVML shows no usable GPU: `gpucheck check` says why")]
    chosen = list(node.gpus) if request.whole_node else _chosen(node, request.gpus)
    refusals = []
    if hidden and request.whole_node:
        refusals.append(
            unknown(None, f"{hidden} GPU(s) are hidden from the test: does its job hold them all?")
        )
    elif not chosen:
        refusals.append(
            Finding("", Status.SKIP, "no GPU is given to this job" if on_bus else "this node has no GPU")
        )
    spare = Runner(config).options["leftover-process"]["spare"]
    daemons = {p.pid for p in node.processes if p.name in {name[:15] for name in spare}}
    usable = []
    for gpu in chosen:
        if gpu.mig_mode:
            refusals.append(unknown(gpu, "is in MIG mode")._replace(status=Status.SKIP))
        elif users := [pid for pid in gpu.pids if pid not in daemons]:
            refusals.append(unknown(gpu, f"is busy with process {users[0]}, so it was not measured"))
        elif not gpu.uuid:
            refusals.append(unknown(gpu, "does not answer NVML, so it was not measured"))
        else:
            usable.append(gpu)
    return usable, refusals


def _chosen(node: Snapshot, wanted: Sequence[str]) -> list[Gpu]:
    def names(gpu: Gpu) -> set[str]:
        return {str(gpu.number), gpu.address, (gpu.uuid or "").lower()}

    for name in wanted:
        if not any(name.lower() in names(gpu) for gpu in node.gpus):
            raise GpucheckError(f"this node has no GPU {name!r:.60}: give its number, PCI address or UUID")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted or visible is None:
        return [gpu for gpu in node.gpus if not wanted or names(gpu) & {name.lower() for name in wanted}]
    listed = visible.split(",")
    by_index = node.gpus_of(tuple(int(name) for name in listed if name.isdecimal()))
    return [gpu for gpu in node.gpus if gpu in by_index or gpu.uuid in listed]


def operation(config: Config, **request: Any) -> dict[str, Any]:
    """`run`, for the controlling side."""
    report, raw = run(config, Request(**request))
    return {"report": report.to_json(), "raw": raw, "profile": fast_checks.current_profile(config).name}
