"""`gpucheck sweep`."""

import logging
import os

import click

from slurm_gpucheck.cli.output import finish, json_option, print_json
from slurm_gpucheck.cli.settings import load_config
from slurm_gpucheck.model.results import SCHEMA, Status
from slurm_gpucheck.model.text import one_line


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return one_line(super().formatMessage(record))


@click.command()
@click.option("--once", is_flag=True, help="Finish all the work that is due now, then exit.")
@json_option
def sweep(once: bool, as_json: bool) -> None:
    """Test the nodes that gpucheck drained, and resume those that pass. Run it as root.

    It logs to standard error. With --json it prints, as it ends, the events that it recorded.
    """
    from slurm_gpucheck.sweeper.daemon import Daemon

    handler = logging.StreamHandler()
    handler.setFormatter(
        _OneLine("%(message)s" if "JOURNAL_STREAM" in os.environ else "%(asctime)s %(message)s", "%F %T")
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    daemon = Daemon(load_config)
    history = daemon.context.history
    before = history.query("SELECT coalesce(max(id), 0) FROM events")[0][0]
    status = Status.PASS if daemon.run(once) else Status.UNKNOWN
    if as_json:
        print_json(
            {
                "schema": SCHEMA,
                "status": status.value,
                "events": [e.to_json() for e in history.events(after_id=before)],
            }
        )
    finish(status)
