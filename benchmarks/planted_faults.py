"""How many faults in single units of single SMs `gpucheck deep` finds on a real GPU, at level `quick`.

Each run plants faults in a third of the SMs, one in each. A fault is found if a failure names its unit
and its SM.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

from benchmarks.gpu import deep, results_of

# What release 0.1.0 ran, and the levels of its inputs there; a level is the 8 bits after the sign.
# In its matmuls they were between 1/8 and 2. Only its one kernel for every SM could name an SM.
EVERY_LEVEL = range(256)
RELEASED = {
    "integer": EVERY_LEVEL,
    "fp32": range(124, 143),
    "fp64": range(127, 131),
    "convert": EVERY_LEVEL,
    "shared": EVERY_LEVEL,
    "l2": EVERY_LEVEL,
    "registers": EVERY_LEVEL,
    "atomics": EVERY_LEVEL,
    "tensor_bf16": range(124, 128),
    "tensor_tf32": range(124, 128),
    "tensor_fp64": range(127, 128),
    "tensor_e4m3": range(64, 128),
}


def kind_of(fault):
    is_banded, is_rare = fault["levels"][1] < len(EVERY_LEVEL), fault["once_in"] > 1
    if is_banded:
        return "rare, in a band" if is_rare else "in a band"
    return f"once in {fault['once_in']:,}" if is_rare else "steady"


def was_out_of_reach(fault):
    lowest, count = fault["levels"]
    return set(range(lowest, lowest + count)).isdisjoint(RELEASED.get(fault["unit"], ()))


def named_in(report):
    """Each unit and SM that a failure names."""
    matches = (
        re.search(r"in unit (\w+) of SM ([\d,]+)", finding["message"]) for finding in report["findings"]
    )
    return {(match[1], int(sm)) for match in matches if match for sm in match[2].split(",")}


def print_table(title, faults, key):
    print(f"\n| {title} | Planted | Found | Out of 0.1.0's reach |\n|---|---|---|---|")
    for group, planted in sorted(Counter(map(key, faults)).items()):
        members = [fault for fault in faults if key(fault) == group]
        found = sum(fault["found"] for fault in members)
        print(f"| {group} | {planted} | {found} | {sum(map(was_out_of_reach, members))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="the least to plant")
    parser.add_argument("--record", type=Path, help="save each fault, and whether it was found")
    arguments = parser.parse_args()
    faults, bystanders = [], 0
    while len(faults) < arguments.faults:
        report, _ = deep("--checks=compute", "--inject=bad-units")
        named, planted = named_in(report), results_of(report)["compute"]["planted"]
        faults += [fault | {"found": (fault["unit"], fault["sm"]) in named} for fault in planted]
        bystanders += len(named - {(fault["unit"], fault["sm"]) for fault in planted})
    if arguments.record:
        arguments.record.write_text(json.dumps(faults))
    print_table("Unit", faults, lambda fault: fault["unit"])
    print_table("Kind", faults, kind_of)
    missed = [fault for fault in faults if not fault["found"]]
    print("", *(f"missed: {fault}" for fault in missed), sep="\n")
    found = len(faults) - len(missed)
    print(f"{found} of {len(faults)} found: {found / len(faults):.1%} (target 95%)")
    print(f"{bystanders} sound SMs were named")


if __name__ == "__main__":
    main()
