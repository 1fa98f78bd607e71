"""Samples of real NCCL jobs: our own from an H100, and saved files of an H200."""

import json
from pathlib import Path

import pytest

from slurm_gpucheck.jobs.live.judge import judge
from slurm_gpucheck.jobs.live.recorded import diagnose_samples, is_sample
from slurm_gpucheck.jobs.live.samples import NodeSample
from slurm_gpucheck.remote import codec

RUNS = [json.loads(line) for line in Path(__file__).with_name("h100.jsonl").read_text().splitlines()]
# Fault: its state, and whether its rank is named.
EXPECTED = {
    "none": ("healthy", False),
    "checkpoint": ("healthy", False),
    "mismatch": ("healthy", False),
    "gpuspin": ("hung", False),
    "sleep": ("hung", True),
    "stop": ("hung", True),
    "slow": ("slow", True),
    "busy": ("slow", True),
}


def assert_right(diagnosis, fault, rank):
    state, is_named = EXPECTED[fault]
    assert diagnosis.state == state
    assert [culprit.rank for culprit in diagnosis.culprits] == ([rank] if is_named else [])
    assert not diagnosis.suspect_nodes


@pytest.mark.parametrize("has_stacks", [True, False], ids=["stacks", "no stacks"])
@pytest.mark.parametrize("run", RUNS, ids=lambda run: run["fault"])
def test_h100(run, has_stacks):
    nodes = json.loads(json.dumps(run["nodes"]))
    if not has_stacks:  # as under Yama
        for node in nodes:
            for rank in node["ranks"]:
                rank.update(stacks=[], holds_gil=False)
    diagnosis = judge(codec.decode(list[NodeSample], nodes))
    if run["fault"] == "busy" and not has_stacks:  # on a shared GPU only its stack tells it from a waiter
        assert not diagnosis.culprits
    else:
        assert_right(diagnosis, run["fault"], run["rank"])


@pytest.mark.samples
@pytest.mark.parametrize("name", ["none-0", "checkpoint-0", "gpuspin-3", "sleep-2", "stop-1", "slow-1"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_saved_files(samples, name, line_end):
    folder = samples.parent / "field-data/recorded-jobs" / name
    files = {p.name: p.read_bytes().replace(b"\n", line_end) for p in folder.iterdir() if is_sample(p.name)}
    diagnosis = diagnose_samples(files)
    fault, rank = name.split("-")
    assert_right(diagnosis, fault, int(rank))
    assert not diagnosis.unread


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"[{}]", b"[1, 2]", b"\xff\xfe", b"[" * 100_000])
def test_damaged_files_are_listed_and_give_no_verdict(content):
    diagnosis = diagnose_samples(
        dict.fromkeys(["signals.json", "ras.txt", "ras.json", "stack.0.json"], content)
    )
    assert diagnosis.state == "unknown" and len(diagnosis.unread) >= 3
