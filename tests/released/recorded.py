"""Reading what a release left, and comparing today's output with what it printed."""

import json
import shutil
from pathlib import Path

from slurm_gpucheck.history.store import History
from slurm_gpucheck.remote import codec

NOTABLE = ("warn", "fail", "unknown")


class Release:
    def __init__(self, commit):
        self.commit, self.folder = commit, Path(__file__).with_name(commit)

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    def node(self, make_node):
        """The hardware of its cluster's nodes, in the same boot, with its config."""
        node = make_node("a100-pcie")
        node.node.nic(0, "InfiniBand", "400 Gb/sec (4X NDR)")
        node.write()
        shutil.copy(self.folder / "config.toml", node.config)
        return node

    def restore_state(self, node, name, as_node=None):
        """The kernel log comes back empty, so only the stored state can know of the events in it."""
        folder = node.state_dir / "nodes" / (as_node or name)
        shutil.copytree(self.folder / "node-state" / name, folder)
        cards = json.loads((folder / "state.json").read_text())["cards"].values()
        node.change(nvml={f"{index}.serial": serial for index, (_, serial, *_) in enumerate(cards)})
        node.wait(120)
        return folder

    def assert_judged_as_then(self, node, name, as_node=None):
        for _ in ("as the release wrote its state", "as this release saved it"):
            report = node.check(SLURMD_NODENAME=as_node or name)
            assert faults(report) == faults(self.json(f"printed/check-{name}.json"))

    def assert_incidents_as_then(self, tmp_path):
        """Returns them, as JSON."""
        history = History(shutil.copy(self.folder / "history.sqlite", tmp_path))
        incidents = {name: codec.encode(incident) for name, incident in history.incidents().items()}
        assert_same(incidents, self.json("printed/incidents.json"))
        return incidents

    def cluster(self, make_cluster):
        """Real Slurm with its config, its history and what its nodes showed."""
        shown = self.json("slurm/nodes.json")
        cluster = make_cluster(nodes=len(shown), hardware=None, hooks=False)
        shutil.copy(self.folder / "config.toml", cluster.config)
        shutil.copy(self.folder / "history.sqlite", cluster.state_dir)
        shutil.copytree(self.folder / "node-state", cluster.state_dir / "nodes")
        for name, node in shown.items():
            if node["reason"]:
                cluster.drain(name, node["reason"])
            for field in ("comment", "extra"):
                if node.get(field):
                    cluster.run("scontrol", "update", f"nodename={name}", f"{field}={node[field]}")
        return cluster


def printed(done):
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def with_keys_of(old, new):
    """`new` without the keys that later releases have added, at any depth."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: with_keys_of(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [with_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return new


def assert_same(new, old):
    assert with_keys_of(old, new) == old


def faults(report):
    """A report's verdicts without their wording, which may change."""
    fields = ("check", "status", "action", "device", "serial", "job")
    notable = (finding for finding in report["findings"] if finding["status"] in NOTABLE)
    return {tuple(finding[field] for field in fields) for finding in notable}
