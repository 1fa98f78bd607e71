"""Choosing the parts of split GPUs that the workers may load. Never one that is, or may be, another job's."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.checks.registry import skip, unknown
from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.gpu import choice
from slurm_gpucheck.deep.gpu.choice import FreeGpus
from slurm_gpucheck.deep.gpu.gpu_part import GpuPart
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.gpu_part import Part
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.model.snapshot import Gpu, Snapshot
from slurm_gpucheck.node import held_gpus
from slurm_gpucheck.vendors import programs


class Choice(NamedTuple):
    cards: FreeGpus  # for other programs, which take whole GPUs
    units: FreeGpus  # for the workers: the same, with its parts in place of each split GPU


class _Split(NamedTuple):
    gpu: Gpu
    parts: Sequence[Part] = ()
    problem: str = ""  # why its parts are not known


def choose(config: Config, node: Snapshot, names: Sequence[str], whole_node: bool) -> Choice:
    """As `choice.free_gpus`. `names` may also be those of parts."""
    splits = {gpu.address: _read(gpu) for gpu in node.gpus if gpu.mig_mode or gpu.partitions}
    card_of = {part.name.lower(): address for address, split in splits.items() for part in split.parts}
    lowered = [name.strip().lower() for name in names]
    cards = choice.free_gpus(config, node, [card_of.get(name, name) for name in lowered], whole_node)
    if not splits:
        return Choice(cards, cards)
    in_play = {gpu.address for gpu in cards.gpus} | {refusal.device for refusal in cards.refusals}
    if not names:
        in_play |= _with_a_chosen_part(node, splits)
    gpus = [gpu for gpu in cards.gpus if gpu.address not in splits]
    refusals = [refusal for refusal in cards.refusals if refusal.device not in splits]
    monitors = choice.monitors(config, node)
    for split in (split for address, split in splits.items() if address in in_play):
        wanted = _wanted(split.parts, lowered, whole_node)
        if not wanted:
            refusals.append(_why_none(split))
        for part in wanted:
            unit = GpuPart.of(split.gpu, part)
            if refusal := _refusal(node, unit, part, monitors, whole_node):
                refusals.append(refusal)
            else:
                gpus.append(unit)
    if gpus:  # then it is not so that no GPU is given to this job
        refusals = [refusal for refusal in refusals if refusal.device or refusal.status is not Status.SKIP]
    return Choice(cards, FreeGpus(tuple(sorted(gpus, key=lambda gpu: gpu.number)), refusals))


def _read(gpu: Gpu) -> _Split:
    try:
        return _Split(gpu, programs.parts_of(gpu, os.environ))
    except GpucheckError as error:
        return _Split(gpu, problem=str(error))


def _with_a_chosen_part(node: Snapshot, splits: Mapping[str, _Split]) -> set[str]:
    chosen = {address for address, split in splits.items() if any(part.is_chosen for part in split.parts)}
    return chosen - {hold.address for hold in held_gpus.in_force(node)}


def _wanted(parts: Sequence[Part], names: Collection[str], whole_node: bool) -> Sequence[Part]:
    if whole_node:
        return parts
    if named := [part for part in parts if part.name.lower() in names]:
        return named
    chosen = [part for part in parts if part.is_chosen]
    return chosen if chosen or "SLURM_JOB_ID" in os.environ else parts


def _why_none(split: _Split) -> Finding:
    if split.problem:
        return unknown(split.gpu, f"was not measured: {split.problem}")
    if split.parts:
        return skip(split.gpu, "is split, and no part of it is given to this job")
    return skip(split.gpu, "is in MIG mode, and shows no instance")


def _refusal(
    node: Snapshot, unit: GpuPart, part: Part, monitors: Collection[int], whole_node: bool
) -> Finding | None:
    if part.shares_memory:
        return skip(unit, "shares its memory with another instance")
    if part.pids is None:
        return unknown(unit, "does not list its processes, so it was not measured")
    if users := [pid for pid in part.pids if pid not in monitors]:
        return unknown(unit, f"is busy with process {users[0]}, so it was not measured")
    is_ours = whole_node or (part.is_chosen and "SLURM_JOB_ID" in os.environ)
    card = node.gpu_at(unit.address) or unit
    if not is_ours and (jobs := choice.other_jobs_that_may_hold(node, card)):
        return unknown(unit, f"may belong to job {min(jobs)}, so it was not measured")
    return None
