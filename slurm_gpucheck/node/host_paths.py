"""Looking at the mounts and files that a node's rules name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from slurm_gpucheck.config import host as rules
from slurm_gpucheck.config.host import Rule, of_kind
from slurm_gpucheck.model.host import Mount, Space, Unmet
from slurm_gpucheck.model.snapshot import KernelEvent, Snapshot
from slurm_gpucheck.probes import blocking, mounts


class Paths:
    """Whatever does not answer is a fault of `mounts`, so that a dead server makes one storm."""

    def __init__(self, node_rules: tuple[Rule, ...], events: list[KernelEvent]) -> None:
        self.required = [rule.path for rule in of_kind(node_rules, rules.MountRule)]
        self.files = of_kind(node_rules, rules.FileRule)
        measured = [rule.path for rule in of_kind(node_rules, rules.SpaceRule)]
        servers = [event.address for event in events if event.kind == "file-server"]
        self.table = mounts.table() if self.required or measured or servers else {}
        of_device = {m.source: m.path for m in reversed(self.table.values()) if m.source.startswith("/dev/")}
        # A rule's path -> the folder to look at.
        self.folders = {path: of_device.get(path, path) for path in measured} | {p: p for p in self.required}
        # No rule needs these, but the kernel has complained of their server.
        others = (mount for mount in self.table.values() if mount.path not in self.folders)
        self.doubted = [mount.path for mount in others if any(mounts.is_from(mount, s) for s in servers)]
        self.folders |= {path: path for path in self.doubted}

    def readings(self) -> dict[str, Callable[[], Any]]:
        slow = (folder for folder in self.folders.values() if not mounts.cannot_block(folder, self.table))
        readings: dict[str, Callable[[], Any]] = {f"mount {at}": partial(mounts.look, at) for at in slow}
        for path in dict.fromkeys(rule.path for rule in self.files):
            readings[f"file {path}"] = partial(_file_complaints, self._rules_of(path))
        return readings

    def added_to(self, node: Snapshot, values: dict[str, Any], problems: dict[str, str]) -> Snapshot:
        states, found, space, unmet = {}, {}, dict(node.system.space), []
        for path, folder in self.folders.items():
            problem = problems.get(f"mount {folder}")
            if problem and problem != blocking.HUNG:
                unmet.append(Unmet("mounts", path, problem, "unknown"))
                continue
            answer = ("hung", None, None) if problem else values.get(f"mount {folder}")
            word, mount, room = answer or mounts.look(folder, self.table)
            if path in self.doubted:
                if word not in ("ok", "missing"):
                    unmet.append(Unmet("file-server", path, problem or f"cannot be used: {word}", "warn"))
            elif path in self.required or word not in ("ok", "missing"):
                states[path] = word
            if mount:
                found[path] = Mount(*mount)
            if room:
                space[path] = Space(*room)
        unmet += self._unmet_files(values, problems, states)
        system = node.system._replace(mounts=found, space=space, unmet=tuple(unmet))
        return node._replace(host=node.host._replace(mounts=states), system=system)

    def _unmet_files(
        self, values: dict[str, Any], problems: dict[str, str], states: dict[str, str]
    ) -> list[Unmet]:
        """Adds to `states` the files that do not answer."""
        unmet = []
        broken = [path for path, word in states.items() if word != "ok"]
        for path in dict.fromkeys(rule.path for rule in self.files):
            problem = problems.get(f"file {path}")
            if any(mounts.is_below(path, mount) for mount in broken):
                continue
            if problem == blocking.HUNG:
                states[path] = "hung"
            elif problem:
                unmet.append(Unmet("host-file", path, problem, "unknown"))
            elif isinstance(values[f"file {path}"], str):
                states[path] = values[f"file {path}"]
            else:
                said = zip(self._rules_of(path), values[f"file {path}"], strict=True)
                unmet += [Unmet("host-file", path, text, rule.severity) for rule, text in said if text]
        return unmet

    def _rules_of(self, path: str) -> list[rules.FileRule]:
        return [rule for rule in self.files if rule.path == path]


def _file_complaints(file_rules: list[rules.FileRule]) -> list[str | None] | str:
    """A complaint or None for each rule, or else the error of the file system."""
    from slurm_gpucheck.probes.file_rules import FileSystemError, complaint

    try:
        return [complaint(rule) for rule in file_rules]
    except FileSystemError as error:
        return str(error)
