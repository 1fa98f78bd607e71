"""Results over a step's output. Slurm splits and mixes long lines, so each goes as short, named ones."""

import base64
import json
import re
import textwrap
import time
import zlib
from collections import defaultdict
from typing import Any

_WIDTH = 700  # Slurm keeps a line whole up to 1,024 bytes
_FRAME = re.compile(r"@gpucheck (\S+) ([+.])([\w+/=]*)$")
HEARTBEAT_SECONDS = 2.0


def encode(node: str, value: Any) -> list[str]:
    packed = base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()
    *parts, last = textwrap.wrap(packed, _WIDTH)
    return [*(f"@gpucheck {node} +{part}" for part in parts), f"@gpucheck {node} .{last}"]


def heartbeat(node: str) -> str:
    """An empty part. Slurm does not tell of a node that dies in a step."""
    return f"@gpucheck {node} +"


class Decoder:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}  # by node
        self.heard: dict[str, float] = {}  # by node, on the monotonic clock
        self.other_lines: list[str] = []
        self._parts: dict[str, list[str]] = defaultdict(list)

    def feed(self, line: str) -> None:
        if not (frame := _FRAME.search(line.rstrip())):
            self.other_lines.append(line.rstrip())
            return
        node, ending, part = frame.groups()
        self.heard[node] = time.monotonic()
        if part:
            self._parts[node].append(part)
        if ending == ".":
            try:
                self.values[node] = json.loads(
                    zlib.decompress(base64.b64decode("".join(self._parts.pop(node, []))))
                )
            except (ValueError, zlib.error):
                self.other_lines.append(f"the answer of {node} was damaged")
