"""Starting this node's ranks of a PyTorch job, one for each GPU, and collecting what they found."""

import json
import os
import time
from contextlib import ExitStack
from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.fabric.rendezvous import Party
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system import process
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.tools.nccl_tests import SOCKETS

RESULT_MARK = "gpucheck-result "
NCCL_LOGGING = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET"}
_GRACE_SECONDS = 5.0  # for the other ranks, once one has failed


def run(
    config: Config,
    party: list[Any],
    gpus: dict[str, list[str]],
    env: dict[str, str],
    seconds: float,
    faults: dict[str, str],
    **job: Any,
) -> dict[str, Any]:
    """`job` goes to each rank. A node that is given no GPU runs one rank on its CPU."""
    group, own = Party(*party), gpus[node_name()]
    per_node = max(1, len(own))
    job |= {"host": group.hosts[0], "port": group.port, "token": group.token, "seconds": seconds}
    job |= {"per_node": per_node, "world": per_node * len(group.nodes), "gpu": bool(own)}
    # Nodes that share a host name, as in containers, would otherwise be one machine to NCCL.
    env = {"NCCL_HOSTID": node_name(), "OMP_NUM_THREADS": "1", **env} | dict(os.environ) | NCCL_LOGGING
    env["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    with ExitStack() as stack:
        programs = []
        for local in range(per_node):
            fault = faults.get(node_name(), "") if local == 0 else ""
            task = json.dumps(job | {"rank": group.place * per_node + local, "fault": fault})
            command = process.python("slurm_gpucheck.deep.fabric.rank", task)
            programs.append(stack.enter_context(process.Program(command, env)))
        deadline = time.monotonic() + seconds
        while None in (codes := [p.child.poll() for p in programs]) and time.monotonic() < deadline:
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS) if any(codes) else deadline
            time.sleep(0.05)
        ends = [program.wait(0) for program in programs]
    results = [_result(ended) for ended in ends]
    if problem := next((result["problem"] for result in results if "problem" in result), None):
        raise GpucheckError(problem)
    failures = [result["failure"] for result in results if "failure" in result]
    return {
        "ranks": results,
        "failure": min(failures, key=lambda text: "in time" in text, default=""),  # the cause, not its echo
        "sockets": any(SOCKETS.search(ended.output) for ended in ends),
        "log": "".join(ended.output[-4000:] + ended.errors[-4000:] for ended in ends) if failures else "",
    }


def _result(ended: process.Ended) -> dict[str, Any]:
    _, marked, rest = ended.output.rpartition(RESULT_MARK)
    if marked and "\n" in rest:
        return dict(json.loads(rest.partition("\n")[0]))
    return {"failure": ended.why}


def nccl_tests(
    config: Config, command: list[str], gpus: list[str], env: dict[str, str], seconds: float
) -> str:
    """Inside this node, in one process. Slurm's variables would have MPI look for partners."""
    env = env | dict(os.environ) | NCCL_LOGGING | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    unset = [f"--unset={name}" for name in env if name.startswith(("SLURM", "PMI"))]
    ended = process.run(["env", *unset, *command], seconds, env)
    return ended.output + ended.errors + ("\nTest timeout" if ended.code is None else "")
