"""Letting a private cluster's ordinary user run this Python, which may lie in root's closed home folder."""

import shlex
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def share_python(cluster):
    """Mounts only inside the cluster's own namespaces, so nothing changes for the host's users."""
    needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, REPOSITORY)}
    needed = {path for path in needed if needed.isdisjoint(path.parents)}
    closed = {
        next((up for up in reversed(path.parents) if not up.stat().st_mode & 1), None) for path in needed
    }
    aside = cluster.folder / "aside"
    aside.mkdir(exist_ok=True)
    for folder in closed - {None}:
        commands = [
            ("mount", "--rbind", folder, aside),
            ("mount", "-t", "tmpfs", "-o", "mode=755", "none", folder),
        ]
        for path in needed:
            if folder in path.parents:
                commands += [
                    ("mkdir", "-p", path),
                    ("mount", "--rbind", aside / path.relative_to(folder), path),
                ]
        commands.append(("umount", "--lazy", aside))
        script = " && ".join(shlex.join(map(str, command)) for command in commands)
        for name in cluster.names:
            cluster.control("node", name, "sh", "-c", script)
        cluster.control("exec", "sh", "-c", script)
