"""`gpucheck doctor`."""

import signal

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, print_json, print_line, print_table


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
        rows: list[tuple[object, ...]] = []
        for diagnosis in result.diagnoses:
            rows.append((diagnosis.status, diagnosis.check, diagnosis.message))
            if diagnosis.fix:
                rows.append(("", "", f"fix: {diagnosis.fix}"))
        print_table(("STATUS", "CHECK", "FINDING"), rows)
        print_line(f"{result.node}:", result.status)
    finish(result.status)
