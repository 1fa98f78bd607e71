"""`gpucheck doctor`."""

import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import console, finish, json_option, print_json, print_line
from slurm_gpucheck.cli.table import wrapped

if TYPE_CHECKING:
    from slurm_gpucheck.setup.diagnosis import Diagnosis

_STATUS_WIDTH = len("STATUS  ")
_FIX = "  fix: "


@click.command()
@click.option("--no-job", is_flag=True, help="Submit no test job.")
@json_option
def doctor(no_job: bool, as_json: bool) -> None:
    """Check this installation, and say how to fix each problem.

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
    """A fix goes below its finding, where it has room, and so that it can be copied."""
    width = console().width
    check_width = max(len(diagnosis.check) for diagnosis in diagnoses) + 1
    indent = " " * (_STATUS_WIDTH + check_width)
    print_line("STATUS ", "CHECK".ljust(check_width), "FINDING")
    for diagnosis in diagnoses:
        first, *rest = wrapped(diagnosis.message, max(20, width - len(indent) - 1))
        padding = " " * (_STATUS_WIDTH - len(diagnosis.status.value) - 1)
        print_line(diagnosis.status, padding + diagnosis.check.ljust(check_width), first)
        for line in rest:
            print_line(indent, line)
        if diagnosis.fix:
            for line in fix_lines(diagnosis.fix, width):
                print_line(line)


def fix_lines(fix: str, width: int) -> list[str]:
    """A sentence wraps, and a command goes on after a backslash. A line for a file stays whole."""
    if len(_FIX + fix) <= width:
        return [_FIX + fix]
    action, _, comment = fix.partition("  # ")
    if ", " in action:  # only a sentence has that
        lines = wrapped(action, width, _FIX)
    elif "'" in action or '"' in action or "=" in action.split()[0]:  # a backslash could change its meaning
        lines = [_FIX + action]
    else:
        *continued, last = wrapped(action, width - len(" \\"), _FIX)
        lines = [*(f"{line} \\" for line in continued), last]
    margin = " " * len(_FIX) + "# "
    return lines + [margin + line for line in wrapped(comment, max(20, width - len(margin)))]
