"""One collective over NVLink across all the good nodes of each rack."""

from collections.abc import Mapping, Sequence
from statistics import median_high

from slurm_gpucheck.deep.checks.nccl.tools import NcclTests, Run, Tool
from slurm_gpucheck.model.results import Action, Measurement, Status
from slurm_gpucheck.system.hostlist import fold

_LEAST_NODES_FOR_THE_FLOOR = 16
_MIB_FOR_THE_FLOOR = 16384  # the published figures are for this message size


def all_reduce_in_each(tool: Tool, racks: Mapping[str, Sequence[str]]) -> None:
    """All racks at once. A rack's result is its switches', so it drains no node."""
    cluster, floors = tool.cluster, tool.survey.floors
    racks = {name: nodes for name, nodes in racks.items() if len(nodes) > 1}
    if not racks:
        return
    large = [name for name, nodes in racks.items() if len(nodes) >= _LEAST_NODES_FOR_THE_FLOOR]
    floor = floors.nccl_rack_gbytes if large and isinstance(tool, NcclTests) else 0
    if floor:
        tool.least_mib = _MIB_FOR_THE_FLOOR
    cluster.progress("each whole rack over NVLink")
    runs = dict(zip(racks, tool.run(list(racks.values())), strict=True))
    speeds = {name: run.busbw[floors.nccl_collective] for name, run in runs.items() if run.busbw}
    for name, nodes in racks.items():
        like = [speed for other, speed in speeds.items() if len(racks[other]) == len(nodes)]
        status, text = _verdict(tool, runs[name], floor if name in large else 0, like)
        action = Action.INSPECT if status is Status.FAIL else Action.NONE
        cluster.report_shared(status, f"rack {name} ({fold(nodes)}) over NVLink: {text}", action, name)
        if name in speeds:
            cluster.measure(None, Measurement("rack_busbw", speeds[name], "GB/s", name), len(nodes))


def _verdict(tool: Tool, run: Run, floor: float, like: Sequence[float]) -> tuple[Status, str]:
    if run.out:
        return Status.UNKNOWN, f"{fold(run.out)}: {min(run.out.values())}"
    if run.failure:
        return Status.UNKNOWN if run.tool_trouble else Status.FAIL, run.failure
    speed = run.busbw[tool.survey.floors.nccl_collective]
    if speed < floor:
        return Status.FAIL, f"busbw {speed:.4g} GB/s, floor {floor:.4g}"
    if speed < median_high(like) * (1 - tool.cluster.settings.slow_percent / 100):
        return Status.FAIL, f"busbw {speed:.4g} GB/s, like racks {median_high(like):.4g}"
    return Status.PASS, f"busbw {speed:.4g} GB/s{tool.note}"
