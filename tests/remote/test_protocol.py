"""The task protocol, against the real `gpucheck node-task`."""

import json
import subprocess
from dataclasses import dataclass, field

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.storage import StorageSettings
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.model.snapshot import Gpu, Job, Rise, Snapshot
from slurm_gpucheck.remote import codec, frames, protocol
from slurm_gpucheck.remote.fast_checks import FastChecks
from slurm_gpucheck.remote.task import Upgrade
from tests.support.cluster import BIN


@dataclass(frozen=True)
class Mixed:
    by_number: dict[int, Status] = field(default_factory=dict)
    names: frozenset[str] = frozenset()
    pair: tuple[str, float] | None = None
    either: Rise | Finding | None = None


@pytest.mark.parametrize(
    "value",
    [
        Report("n1", (Finding("xid", Status.FAIL, "Xid 79", Action.REBOOT, evidence=("a", "b")),)),
        Snapshot("n1", "deep", gpus=(Gpu(0),), job=Job("7"), rises={"a/b": (Rise(1.0, 2.0, 3),)}),
        Mixed({3: Status.WARN}, frozenset("ab"), ("x", 1.5), Finding("a", Status.PASS, "fine")),
        Mixed(),
    ],
)
def test_a_value_survives_json_with_its_types(value):
    again = codec.decode(type(value), json.loads(json.dumps(codec.encode(value))))
    assert again == value
    assert codec.encode(again) == codec.encode(value)


def test_a_table_of_settings_survives_json():
    settings = Config({"storage": {"path": "/scratch"}}).section(StorageSettings)
    assert vars(codec.decode(StorageSettings, codec.encode(settings))) == vars(settings)


@pytest.mark.parametrize(
    "data", [{"new": 1}, {"names": "ab"}, {"pair": ["x"]}, {"by_number": {"3": "great"}}, {"either": {}}, []]
)
def test_json_of_another_shape_is_refused(data):
    with pytest.raises(codec.WrongShape):
        codec.decode(Mixed, data)


def reply_to(plan, node):
    env = node.environment() | {"SLURMD_NODENAME": "n1", "GPUCHECK_CONFIG": "/dev/null"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    decoder = frames.Decoder()
    with subprocess.Popen([BIN / "gpucheck", "node-task"], env=env, **pipes) as task:
        print(json.dumps(plan), file=task.stdin, flush=True)
        for line in task.stdout:
            decoder.feed(line)
    return decoder.values["n1"]


@pytest.fixture
def plan():
    return json.loads(protocol.plan({"n1": FastChecks()}, 60))


def test_a_task_runs_and_its_result_is_typed(plan, node):
    answer = protocol.answer(FastChecks(), reply_to(plan, node))
    assert (answer.problem, answer.upgrade) == ("", None)
    assert answer.value.status is Status.PASS
    assert len(answer.value.gpus) == 8


@pytest.mark.parametrize(
    "name", ["subprocess:Popen", "slurm_gpucheck.system.process:Program", "slurm_gpucheck.nothing:Task"]
)
def test_a_node_builds_only_tasks_of_this_package(plan, node, name):
    plan["tasks"][0]["name"] = name
    assert "there is no task" in reply_to(plan, node)["problem"]


def test_a_plan_of_version_1_gets_a_problem_that_version_1_can_show(node):
    plan = {"seconds": 60, "tasks": [{"op": "evidence"}], "nodes": {"n1": 0}}
    assert reply_to(plan, node) == {"problem": Upgrade.CONTROLLER.message}


def test_a_node_runs_nothing_of_a_newer_plan(plan, node):
    assert "value" not in reply_to(plan | {"protocol": protocol.VERSION + 1}, node)


@pytest.mark.parametrize(
    ("reply", "older"),
    [
        ({"problem": "internal error: KeyError('op')"}, Upgrade.NODE),
        ({"value": {"node": "n1"}}, Upgrade.NODE),
        ({"protocol": protocol.VERSION + 1, "problem": "another version"}, Upgrade.CONTROLLER),
    ],
)
def test_a_reply_of_another_version_says_which_side_to_upgrade(reply, older):
    answer = protocol.answer(FastChecks(), reply)
    assert (answer.value, answer.upgrade, answer.problem) == (None, older, older.message)
