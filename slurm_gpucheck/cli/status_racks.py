"""The racks in `gpucheck status`."""

from typing import TYPE_CHECKING

import click

from slurm_gpucheck.cli.output import print_paragraph, print_table
from slurm_gpucheck.model.text import counted, span
from slurm_gpucheck.system.hostlist import fold

if TYPE_CHECKING:
    from slurm_gpucheck.review.racks import Racks


def print_rack_headline(racks: "Racks", now: float) -> None:
    if racks.states:
        print_paragraph(racks.summary, "Racks: ")
    for incident in racks.incidents:
        trays = f"{counted(len(incident.trays), 'tray')} out for {span(now - incident.since)}"
        print_paragraph(f"{trays}: look at {incident.suspect}", "RACK FAULT: ")


def print_incomplete_racks(racks: "Racks") -> None:
    if racks.incomplete:
        click.echo("\nRacks that are not whole:")
        rows = [(r.name, f"{r.in_service} of {len(r.nodes)}", fold(r.missing)) for r in racks.incomplete]
        print_table(("RACK", "IN SERVICE", "MISSING"), rows)
