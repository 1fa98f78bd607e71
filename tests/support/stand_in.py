"""Plays `ib_write_bw`, `all_reduce_perf` or `mdtest`, by its first argument. Simulated: it moves no data.

STAND_IN_SLOW is the node, or NODE/DEVICE, that is ten times slower than the others.
"""

import os
import socket
import sys

import tool_output

program, *arguments = sys.argv[1:]
node, slow = socket.gethostname(), os.environ.get("STAND_IN_SLOW")


def option(name):
    return arguments[arguments.index(name) + 1]


if program == "mdtest":
    print(tool_output.mdtest(1000))
elif program == "all_reduce_perf" and "SLURM_PROCID" not in os.environ:
    print(tool_output.nccl_tests([node] * int(option("-g"))))
elif program == "all_reduce_perf" and os.environ["SLURM_PROCID"] == "0":
    from slurm_gpucheck.system.hostlist import expand

    nodes = expand(os.environ["SLURM_STEP_NODELIST"])
    ranks = nodes * (int(os.environ["SLURM_STEP_NUM_TASKS"]) // len(nodes))
    print(
        tool_output.nccl_tests(
            ranks[: int(os.environ.get("STAND_IN_RANKS", 99))], 18 if slow in nodes else 180
        )
    )
elif program == "ib_write_bw" and "-d" in arguments:
    if arguments[-1].startswith("-"):
        socket.create_server(("", int(option("-p")))).accept()
    else:
        socket.create_connection((arguments[-1], int(option("-p"))))
        print(tool_output.perftest(39 if slow == f"{node}/{option('-d')}" else 390))
