"""Two releases that give the same protocol version must understand each other's tasks and answers."""

import json
from dataclasses import make_dataclass
from enum import Enum
from pathlib import Path

import pytest

from slurm_gpucheck.remote.task import Task
from tests.released import task_shapes


def tasks_changed_in_silence(released, now):
    if now["protocol"] > released["protocol"]:
        return []
    old, new = released["tasks"], now["tasks"]
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def test_no_task_differs_from_a_releases_unless_the_version_has_risen():
    releases = [json.loads(path.read_text()) for path in Path(__file__).parent.glob("*/tasks.json")]
    last = max(releases, key=lambda release: release["protocol"])
    now = task_shapes.current()
    assert now["protocol"] >= last["protocol"]
    assert "slurm_gpucheck.remote.fast_checks:FastChecks" in now["tasks"]
    assert not tasks_changed_in_silence(last, now), "raise VERSION in remote/protocol.py"


def release(protocol=2, name="Read", field="gpus", value=float, states="up down", record="Reading"):
    state = Enum("State", {word: word for word in states.split()})
    reading = make_dataclass(record, [("value", value), ("state", state)])

    def run(self, config) -> dict[str, list[reading]]: ...

    task = make_dataclass(name, [(field, tuple[str, ...])], bases=(Task,), namespace={"run": run})
    return {"protocol": protocol, "tasks": {name: task_shapes.shape_of_task(task)}}


@pytest.mark.parametrize(
    "change", [{"name": "Fetch"}, {"field": "cards"}, {"value": float | None}, {"states": "up down lost"}]
)
def test_a_change_at_any_depth_needs_a_higher_version(change):
    assert "Read" in tasks_changed_in_silence(release(), release(**change))
    assert not tasks_changed_in_silence(release(), release(protocol=3, **change))


def test_a_record_that_is_only_renamed_needs_none():
    assert not tasks_changed_in_silence(release(), release(record="Sample"))
