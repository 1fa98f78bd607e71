"""One simulated machine on disk, and the faults that can be planted in it."""

import fnmatch
import os
import subprocess
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from slurm_gpucheck.demo.simulated import amd, trays
from slurm_gpucheck.demo.simulated.nodes import NODES, Content, Node, Value
from slurm_gpucheck.system.files import write_atomically, write_bytes

T = TypeVar("T")
KERNEL_WARNING = 4  # a kmsg prefix: facility 0, level 4
KINDS = NODES | {"gb200": trays.gb200, "gb300": trays.gb300, "mi300x": amd.instinct}


def build_nvml(folder: Path) -> Path:
    """Compiles the stand-in library into `folder`, for LD_LIBRARY_PATH."""
    folder.mkdir(parents=True, exist_ok=True)
    source, library = Path(__file__).with_name("nvml.c"), folder / "libnvidia-ml.so.1"
    options = ["-O1", "-w", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    subprocess.run(["cc", *options, "-o", library, source], check=True)
    return folder


def _set_matching(table: dict[str, T], values: Mapping[str, T]) -> None:
    for pattern, value in values.items():
        table.update(dict.fromkeys(fnmatch.filter(table, pattern) or [pattern], value))


class Machine:
    """Changes reach the disk file by file, so hooks can run meanwhile."""

    def __init__(self, folder: Path, library: Path, kind: str = "hgx-h100") -> None:
        self.folder, self.library, self.kind = folder, library, kind
        self.root, self.state_dir = folder / "root", folder / "state"
        self.state_dir.mkdir(parents=True, exist_ok=True)
        self.node, self._on_disk = KINDS[kind](), Node()
        self._own_answers: dict[str, Value] = {}
        self.write()

    def environment(self) -> dict[str, str]:
        return {
            "LD_LIBRARY_PATH": str(self.library),
            "SIMULATED_NVML": str(self.folder / "nvml.txt"),
            "GPUCHECK_ROOT": str(self.root),
            "GPUCHECK_STATE_DIR": str(self.state_dir),
        }

    def change(
        self,
        nvml: Mapping[str, Value] | None = None,
        files: Mapping[str, Content] | None = None,
        remove: Iterable[str] = (),
    ) -> None:
        """Sets NVML answers and files, or removes them. Keys may be globs."""
        _set_matching(self.node.nvml, nvml or {})
        _set_matching(self.node.files, files or {})
        for pattern in remove:
            for entries in (self.node.nvml, self.node.files, self.node.links):
                for key in fnmatch.filter(entries, pattern):
                    del entries[key]
        self.write()

    def set_up(self, nvml: Mapping[str, Value]) -> None:
        """Sets NVML answers that outlast a repair and a reboot, such as a tray's place in its rack."""
        self._own_answers |= nvml
        self.change(nvml)

    def rename(self, names: Mapping[str, str]) -> None:
        """Gives devices other names, as a boot does that finds them in another order."""

        def renamed(path: str) -> str:
            return "/".join(names.get(part, part) for part in path.split("/"))

        old = self.node
        self.node = Node(old.nvml)
        self.write()
        self.node.files = {renamed(path): content for path, content in old.files.items()}
        self.node.links = {renamed(path): target for path, target in old.links.items()}
        self.write()

    def log(self, *lines: str, prefix: int = KERNEL_WARNING, lost: int = 0) -> None:
        """Appends kernel records, after `lost` that were overwritten."""
        log = str(self.node.files["dev/kmsg"])
        first = int(log.rpartition("\n")[2].split(",")[1]) + 1 + lost
        now = int(self.uptime * 1e6)
        escaped = (line.replace("\n", r"\x0a") for line in lines)
        records = (f"\n{prefix},{number},{now},-;{text}" for number, text in enumerate(escaped, first))
        self.change(files={"dev/kmsg": log + "".join(records)})

    def start_process(
        self, gpu: int, pid: int, name: str, uid: int = 1001, cgroup: str = "/user.slice"
    ) -> None:
        self.node.process(pid, name, uid, cgroup)
        self.change(nvml={f"{gpu}.process": pid})

    @property
    def uptime(self) -> float:
        return float(str(self.node.files["proc/uptime"]).split()[0])

    def wait(self, seconds: float) -> None:
        """Moves the machine's clock on."""
        self.change(files={"proc/uptime": f"{self.uptime + seconds:.2f} 1.00"})

    def repair(self) -> None:
        """Healthy hardware again, in the same boot and with the same kernel log."""
        kept = ("dev/kmsg", "proc/uptime", "proc/sys/kernel/random/boot_id")
        files = {name: self.node.files[name] for name in kept}
        self.node = KINDS[self.kind]()
        self.change(self._own_answers, files)

    def reboot(self, uptime: float = 600) -> None:
        """Healthy hardware in a new boot."""
        self.node = KINDS[self.kind]()
        boot = {"proc/sys/kernel/random/boot_id": str(uuid.uuid4()), "proc/uptime": f"{uptime:.2f} 1.00"}
        self.change(self._own_answers, boot)

    def write(self) -> None:
        old, new = self._on_disk, self.node
        for name in (old.files.keys() - new.files.keys()) | (old.links.keys() - new.links.keys()):
            (self.root / name).unlink()
            if not any((self.root / name).parent.iterdir()):
                os.removedirs((self.root / name).parent)
        for name, content in new.files.items():
            if old.files.get(name) != content:
                ending = "" if name.endswith(("/cmdline", "/environ")) else "\n"
                (self.root / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, bytes):
                    write_bytes(self.root / name, content)
                else:
                    write_atomically(self.root / name, f"{content}{ending}")
        for name in new.links.keys() - old.links.keys():
            link = self.root / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(self.root / new.links[name], link.parent))
        write_atomically(self.folder / "nvml.txt", "".join(f"{k} {v}\n" for k, v in new.nvml.items()))
        self._on_disk = Node(dict(new.nvml), dict(new.files), dict(new.links))
