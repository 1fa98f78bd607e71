"""Public captures of AMD nodes, and a node that was simulated apart from this project's own."""

import json
import re

import pytest

from slurm_gpucheck.demo.simulated.nodes import Node

pytestmark = pytest.mark.samples


@pytest.fixture
def data(samples):
    return samples.parent / "field-data/amd"


def as_node(files):
    node = Node()
    for name, content in files.items():
        if isinstance(content, str):
            node.files[name] = content.encode()
        elif content and "link" in content:
            node.links[name] = content["link"]
        elif content:
            node.files[name] = bytes.fromhex(content["hex"])
    node.files["dev/kmsg"] = node.files["dev/kmsg"].decode().rstrip()
    node.files["proc/uptime"] = node.files["proc/uptime"].decode()
    return node


def test_each_case_of_the_simulated_node(make_node, data):
    document = json.loads((data / "node.json").read_text())
    for name, case in document["cases"].items():
        machine = make_node("cpu")
        changed = as_node(document["base"] | case["files"])
        machine.node = changed if case.get("from_start") else as_node(document["base"])
        machine.write()
        machine.learn()
        machine.node = changed
        machine.log(*case["kmsg"], prefix=case.get("kmsg_prefix", 4))
        report = machine.check()
        assert report["status"] in case["status"] and case.get("names", "") in (report["reason"] or ""), name


def test_the_real_cpx_capture_reads_as_eight_gpus(mi300x, data):
    files = json.loads((data / "kfd-mi300x-cpx.json").read_text())
    host = {name: content for name, content in mi300x.node.files.items() if not name.startswith("sys/")}
    mi300x.become(Node(files=host | files))
    report = mi300x.judge()
    assert report.status == "pass" and len({gpu.uuid for gpu in report.gpus}) == len(report.gpus) == 8


def test_a_real_fatal_error_names_its_gpu_and_no_other(mi300x, data):
    lines = (data / "dmesg-mi300x-fatal-excerpt.txt").read_text().splitlines()
    mi300x.log(*(re.sub(r"^\[[ \d.]+\] ", "", line) for line in lines), prefix=6)
    assert mi300x.found() == [("amd-log", "fail reboot", "0000:68:00.0")]
