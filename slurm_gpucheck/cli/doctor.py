"""`gpucheck doctor`."""

import signal
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import console, finish, json_option, print_json, print_line

if TYPE_CHECKING:
    from slurm_gpucheck.setup.diagnosis import Diagnosis

_STATUS_WIDTH = len("STATUS  ")


@click.command()
@click.option("--no-job", is_flag=True, help="Submit no test job.")
@json_option
def doctor(no_job: bool, as_json: bool) -> None:
    """Find out whether this installation will work, with the line that fixes each problem.

    Run it as root on a compute node, and where the sweeper runs. It changes no setting. For some
    seconds it takes up to three idle nodes, to prove that the sweeper's test job can start.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the job and its reservation are removed
        signal.signal(number, signal.default_int_handler)
    result = api.doctor(test_job=not no_job)
    if as_json:
        print_json(result.to_json())
    else:
        _print_diagnoses(result.diagnoses)
        print_line(f"{result.node}:", result.status)
    finish(result.status)


def _print_diagnoses(diagnoses: "Sequence[Diagnosis]") -> None:
    """A table would break a long fix inside a word, and it could then not be copied."""
    check_width = max(len(diagnosis.check) for diagnosis in diagnoses) + 1
    indent = " " * (_STATUS_WIDTH + check_width)
    room = max(20, console().width - len(indent) - 1)
    print_line("STATUS ", "CHECK".ljust(check_width), "FINDING")
    for diagnosis in diagnoses:
        first, *rest = textwrap.wrap(diagnosis.message, room, break_long_words=False, break_on_hyphens=False)
        padding = " " * (_STATUS_WIDTH - len(diagnosis.status.value) - 1)
        print_line(diagnosis.status, padding + diagnosis.check.ljust(check_width), first)
        for line in rest:
            print_line(indent, line)
        if diagnosis.fix:
            print_line(indent, f"fix: {diagnosis.fix}")
