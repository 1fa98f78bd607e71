"""The nodes of a scan: those of the job that it runs in, or an allocation that it makes."""

import os
import re
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.system import hostlist, process


class Choice(NamedTuple):
    nodes: list[str]
    partition: str = ""
    job_id: str | None = None  # of the allocation that we are in
    left_out: dict[str, str] = {}  # with why
    gres: str = ""


def choose(slurm: CommandSlurm, hosts: str, partition: str, only_available: bool) -> Choice:
    wanted = hostlist.expand(hosts)
    if job_id := os.environ.get("SLURM_JOB_ID"):
        held = hostlist.expand(os.environ.get("SLURM_JOB_NODELIST", ""))
        if held and set(wanted) <= set(held):
            return Choice(wanted or held, os.environ.get("SLURM_JOB_PARTITION", ""), job_id)
    if not wanted and not partition:
        raise GpucheckError("this is no allocation: give --nodes or --partition")
    known = {node.name: node for node in slurm.nodes()}
    if unknown := [name for name in wanted if name not in known]:
        raise GpucheckError(f"Slurm has no node {hostlist.fold(unknown)}")
    members = [name for name, node in known.items() if partition in node.partitions]
    if partition and (not members or set(wanted) - set(members)):
        outside = f", or it lacks {hostlist.fold(set(wanted) - set(members))}" * bool(members)
        raise GpucheckError(f"no partition {partition!r:.60} is up{outside}")
    nodes = [known[name] for name in wanted or hostlist.expand(hostlist.fold(members))]
    left_out = {
        n.name: "+".join(sorted(n.states))
        for n in nodes
        if not (n.available if only_available else _usable(n))
    }
    if left_out and wanted and not only_available:
        raise GpucheckError(
            f"{hostlist.fold(left_out)} cannot run a job ({min(left_out.values())}): --only-available "
            "skips such nodes, and `gpucheck release` has the sweeper test a drained one"
        )
    if not (nodes := [node for node in nodes if node.name not in left_out]):
        raise GpucheckError("none of those nodes is available")
    if not partition and not (partition := common_partitions(nodes)):
        raise GpucheckError("no partition that is up has all of those nodes: scan each partition by itself")
    return Choice([node.name for node in nodes], partition, None, left_out, gpu_request(nodes))


def _usable(node: Node) -> bool:
    return not node.out_of_service and "not_responding" not in node.states


def common_partitions(nodes: Sequence[Node]) -> str:
    return ",".join(p for p in nodes[0].partitions if all(p in node.partitions for node in nodes))


def gpu_request(nodes: Sequence[Node]) -> str:
    """The option that gives a job all GPUs, where `--exclusive` alone does not."""
    return f"--gres=gpu:{count}" if (count := min(node.gpus for node in nodes)) else ""


@contextmanager
def allocated(slurm: CommandSlurm, choice: Choice, wait_seconds: float) -> Iterator[str]:
    """The job's id. salloc holds it only while its input is open, so it ends even if we are killed."""
    if choice.job_id:
        yield choice.job_id
        return
    runner = slurm.runner
    command = [
        runner.program("salloc"), "--job-name=gpucheck-scan", f"--nodelist={hostlist.fold(choice.nodes)}",
        f"--nodes={len(choice.nodes)}", f"--partition={choice.partition}", "--exclusive", "--mem=0",
        "--no-kill", f"--immediate={int(wait_seconds)}", "--quiet", "--kill-command",
        *filter(None, [choice.gres]), *runner.settings.job_options,
        "sh", "-c", 'echo "job $SLURM_JOB_ID"; exec cat',
    ]  # fmt: skip
    env = {
        name: value
        for name, value in runner.environment().items()
        if not re.match("SLURM_(?!CONF|JWT)", name)
    }
    salloc = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=env,
        start_new_session=True,
    )  # fmt: skip
    assert salloc.stdin and salloc.stdout
    said, job_id = [], None
    try:
        for line in salloc.stdout:
            if found := re.fullmatch(rb"job (\d+)\n", line):
                yield (job_id := found[1].decode())
                return
            said.append(line.decode(errors="replace").strip())
        raise SlurmError(f"no allocation: {' '.join(said)}; --only-available skips busy nodes")
    finally:
        salloc.stdin.close()
        if job_id is None:
            salloc.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            salloc.wait(runner.settings.timeout_seconds)
        process.end(salloc)
        salloc.stdout.close()


def switches_by_node(slurm: CommandSlurm) -> dict[str, str]:
    return {node: switch for switch, hosts in slurm.switches().items() for node in hostlist.expand(hosts)}
