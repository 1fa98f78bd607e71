"""The lines of `gpucheck status` on people's standing orders."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from slurm_gpucheck.cli.output import print_paragraph, print_table
from slurm_gpucheck.model.text import clock
from slurm_gpucheck.system.hostlist import fold

if TYPE_CHECKING:
    from slurm_gpucheck.drain.overrides import Override
    from slurm_gpucheck.review.orders import NodeMode, Orders


def print_overrides(overrides: Sequence["Override"]) -> None:
    from slurm_gpucheck.review.orders import overrides_in_words

    for sentence in overrides_in_words(overrides):
        print_paragraph(sentence)


def print_orders(orders: "Orders") -> None:
    if orders.held_gpus:
        click.echo("\nHeld GPUs, which no job gets:")
        rows = []
        for node, hold, is_closed in orders.held_gpus:
            others = "wait: the node takes no new job yet" if is_closed else "at work"
            rows.append((node, hold.label, clock(hold.until), others))
        print_table(("NODE", "GPU", "UNTIL", "OTHER GPUS"), rows)
    if orders.reboot:
        click.echo()
        stages = {name.replace("_", " "): nodes for name, nodes in orders.reboot._asdict().items() if nodes}
        print_paragraph(
            "; ".join(f"{fold(nodes)} {stage}" for stage, nodes in stages.items()), "Rolling reboot: "
        )


def print_modes(modes: Sequence["NodeMode"]) -> None:
    for nodes, mode, enforced in modes:
        text = f"{mode} on {nodes}" if len(modes) > 1 else mode
        if enforced:
            text += f", so only {', '.join(enforced)} can drain a node"
        elif mode == "observe":
            text += ", so no fault drains a node"
        print_paragraph(text, "Mode: ")
