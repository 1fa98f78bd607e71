"""`gpucheck sweep`."""

import logging
import os

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, print_json
from slurm_gpucheck.model.text import one_line


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return one_line(super().formatMessage(record))


@click.command()
@click.option("--once", is_flag=True, help="Finish all the work that is due now, then exit.")
@json_option
def sweep(once: bool, as_json: bool) -> None:
    """Run the sweeper, which tests and resumes the nodes we drained.

    Run it as root. It logs to standard error. With --json it prints, as it ends, the events that
    it recorded.
    """
    has_own_times = "JOURNAL_STREAM" in os.environ  # systemd's journal
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(message)s" if has_own_times else "%(asctime)s %(message)s", "%F %T"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    result = api.sweep(once=once)
    if as_json:
        print_json(result.to_json())
    finish(result.status)
