"""`gpucheck notify --test`."""

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, print_json, print_table


@click.command()
@click.option("--test", is_flag=True, required=True, expose_value=False, help="Send the test message.")
@json_option
def notify(as_json: bool) -> None:
    """Send a test message on every channel of [notify]. Exits 2 if one did not take it."""
    result = api.notify()
    if as_json:
        print_json(result.to_json())
    else:
        rows = [(each.route, each.channel, each.problem or "sent") for each in result.deliveries]
        print_table(("ROUTE", "CHANNEL", "RESULT"), rows)
    finish(result.status)
