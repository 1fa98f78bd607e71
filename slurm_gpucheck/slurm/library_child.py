"""One call of pyslurm: the request on standard input, and the answer as the last line of output."""

import json
import sys
from typing import Any


def version() -> str:
    import pyslurm

    return str(pyslurm.__version__)


def update(names: list[str], changes: dict[str, str]) -> None:
    import pyslurm

    if "state" in changes:
        changes["state"] = changes["state"].upper()
    pyslurm.Node(",".join(names)).modify(pyslurm.Node(**changes))


def nodes(names: list[str] | None = None) -> list[dict[str, object]]:
    import pyslurm

    up = [partition.name for partition in pyslurm.Partitions.load().values() if partition.state == "UP"]
    found = [node for node in pyslurm.Nodes.load().values() if node.partitions]
    if names is not None:
        wanted = set(names)
        found = [node for node in found if node.name in wanted]
    return [_fields(node, up) for node in found]


def _fields(node: Any, partitions_up: list[str]) -> dict[str, object]:
    fields = {
        "name": node.name,
        "states": node.state.lower().split("+"),
        "comment": node.comment or "",
        "extra": node.extra or "",
        "partitions": [name for name in partitions_up if name in node.partitions],
        "gres": ",".join(f"{kind}:{count}" for kind, count in node.configured_gres.items()),
    }
    if node.reason:
        fields["reason"] = node.reason
        fields["reason_user"] = node.reason_user or ""
        fields["reason_time"] = node.reason_time or None
    return fields


if __name__ == "__main__":
    calls: dict[str, Any] = {"version": version, "update": update, "nodes": nodes}
    try:
        call, *arguments = json.load(sys.stdin)
        print(json.dumps(calls[call](*arguments)))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
