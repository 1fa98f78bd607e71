"""Choosing the GPUs that a test may load. It never loads one that is busy, or that is another job's."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from slurm_gpucheck.checks.registry import unknown
from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.deep.result import skipped
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.model.snapshot import Gpu, Snapshot
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.node import held_gpus, identity
from slurm_gpucheck.probes import gres_conf
from slurm_gpucheck.vendors import programs

_PROCESS_NAME_LENGTH = 15  # the kernel cuts a name there


class FreeGpus(NamedTuple):
    gpus: tuple[Gpu, ...]
    refusals: list[Finding]  # why the others cannot be loaded


def free_gpus(config: Config, node: Snapshot, names: Sequence[str], whole_node: bool) -> FreeGpus:
    """`names` are those that a person chose. With `whole_node`, our job holds them all."""
    hidden = sum(device.hidden for device in node.gpus_on_bus)
    is_unread = node.driver.hung_call or node.driver.problem or not node.gpus
    if is_unread and (node.gpus or len(node.gpus_on_bus) > hidden):
        text = f"{node.driver.library} shows no usable GPU: `gpucheck check` says why"
        return FreeGpus((), [unknown(None, text)])
    if whole_node:
        chosen = node.gpus
    elif names:
        chosen = identity.named_gpus(node, names)
    else:
        chosen = _given_to_us(config, node)
    if not names:
        held = {hold.address for hold in held_gpus.in_force(node)}
        chosen = tuple(gpu for gpu in chosen if gpu.address not in held)
    free, refusals = [], []
    if hidden and whole_node:
        text = f"found {counted(hidden, 'GPU')} hidden from the test: does its job hold them all?"
        refusals.append(unknown(None, text))
    elif not chosen:
        refusals.append(
            skipped("no GPU is given to this job" if node.gpus_on_bus else "this node has no GPU")
        )
    spared = monitors(config, node)
    for gpu in sorted(chosen, key=lambda gpu: gpu.number):
        if refusal := _refusal(node, gpu, spared, whole_node):
            refusals.append(refusal)
        else:
            free.append(gpu)
    return FreeGpus(tuple(free), refusals)


def _given_to_us(config: Config, node: Snapshot) -> tuple[Gpu, ...]:
    """Slurm sets no variable for a job without GPUs, nor where a site has turned that off."""
    env = os.environ
    confined = any(device.hidden for device in node.gpus_on_bus)
    if (visible := programs.visible_gpus(node, env)) is not None:
        return visible
    if "SLURM_JOB_ID" not in env or confined:
        return node.gpus
    if indices := env.get("SLURM_STEP_GPUS") or env.get("SLURM_JOB_GPUS"):
        numbers = tuple(int(index) for index in indices.split(",") if index.isdecimal())
        return node.gpus_of(numbers) if node.slurm_order and node.slurm_order.certain else ()
    return () if _slurm_hands_out_gpus(config, node) else node.gpus


def _slurm_hands_out_gpus(config: Config, node: Snapshot) -> bool:
    if path := gres_conf.find(config.section(SlurmSettings).conf):
        with suppress(GpucheckError):
            gres = gres_conf.read(path, node.node)
            return bool(gres.minors or gres.autodetect)
    return False


def monitors(config: Config, node: Snapshot) -> set[int]:
    """The pids of the daemons that a site allows on idle GPUs."""
    spare = {name[:_PROCESS_NAME_LENGTH] for name in Runner(config).options["leftover-process"]["spare"]}
    return {process.pid for process in node.processes if process.name in spare}


def other_jobs_that_may_hold(node: Snapshot, gpu: Gpu) -> set[str]:
    """Under MIG, Slurm's numbers do not tell which GPU a job has, so any job with one may have this one."""
    jobs = node.jobs_on(gpu)
    if any(each.mig_mode for each in node.gpus):
        jobs |= {job.id for job in node.running_jobs if job.gpus}
    return jobs - {os.environ.get("SLURM_JOB_ID", "")}


def _is_named_to_our_job(node: Snapshot, gpu: Gpu) -> bool:
    return "SLURM_JOB_ID" in os.environ and gpu in (programs.visible_gpus(node, os.environ) or ())


def _refusal(node: Snapshot, gpu: Gpu, spared: set[int], whole_node: bool) -> Finding | None:
    if gpu.mig_mode:
        return unknown(gpu, "is in MIG mode")._replace(status=Status.SKIP)
    if users := [pid for pid in gpu.pids if pid not in spared]:
        return unknown(gpu, f"is busy with process {users[0]}, so it was not measured")
    # On a node that our job holds alone, any other job on record is one whose epilog never ran.
    other_jobs = set() if whole_node else node.jobs_on(gpu) - {os.environ.get("SLURM_JOB_ID")}
    if other_jobs:
        return unknown(gpu, f"belongs to job {min(other_jobs)}, so it was not measured")
    if not (whole_node or _is_named_to_our_job(node, gpu)) and (jobs := other_jobs_that_may_hold(node, gpu)):
        return unknown(gpu, f"may belong to job {min(jobs)}, so it was not measured")
    if not gpu.uuid:
        return unknown(gpu, f"does not answer {node.driver.library}, so it was not measured")
    return None
