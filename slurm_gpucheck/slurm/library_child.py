"""One call of pyslurm: the request on standard input, and the answer as the last line of output."""

import json
import sys
from typing import Any


def answer(call: str, names: list[str] | None = None, changes: dict[str, str] | None = None) -> Any:
    import pyslurm

    if call == "update":
        fields = {key: value.upper() if key == "state" else value for key, value in (changes or {}).items()}
        return pyslurm.Node(",".join(names or ())).modify(pyslurm.Node(**fields))
    up = [partition.name for partition in pyslurm.Partitions.load().values() if partition.state == "UP"]
    if call == "version":
        return pyslurm.__version__
    wanted = set(names or ())
    return [
        [
            node.name,
            node.state,
            node.reason or "",
            (node.reason and node.reason_user) or "",
            (node.reason and node.reason_time) or None,
            node.comment or "",
            [partition for partition in up if partition in node.partitions],
            ",".join(f"{kind}:{count}" for kind, count in node.configured_gres.items()),
        ]
        for node in pyslurm.Nodes.load().values()
        if node.partitions and (names is None or node.name in wanted)
    ]


if __name__ == "__main__":
    try:
        print(json.dumps(answer(*json.load(sys.stdin))))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
