"""`gpucheck parse`."""

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, print_findings, print_json, print_table


class _ListsTools(click.Command):
    """Loads the adapters only when help is asked for."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        formatter.write_text(f"TOOL is one of: {', '.join(api.tool_names())}.")


@click.command(cls=_ListsTools)
@click.argument("tool")
@click.argument("file")
@json_option
def parse(tool: str, file: str, as_json: bool) -> None:
    """Judge the saved output of an outside tool. FILE may be - for standard input."""
    report = api.parse(tool, "/dev/stdin" if file == "-" else file)
    if as_json:
        print_json(report.to_json())
    else:
        if report.measurements:
            rows = ((m.name, f"{m.value:,.6g}", m.unit, m.device) for m in report.measurements)
            print_table(("MEASUREMENT", "VALUE", "UNIT", "DEVICE"), rows)
            click.echo()
        print_findings(report._replace(node=file))
    finish(report.status)
