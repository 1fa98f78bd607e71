"""The `gpucheck` command. Each subcommand's module is imported only when it is used."""

import importlib
import keyword
import os
import sys
import traceback
from typing import cast

import click

from slurm_gpucheck import __version__
from slurm_gpucheck.cli.output import notice
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Status

# Command -> its module in this package, where a function of the command's name defines it.
COMMANDS = {
    "acceptance": "acceptance",
    "baseline": "baseline",
    "bundle": "bundle",
    "burn-in": "overrule",
    "check": "check",
    "checks": "checks",
    "configcheck": "configcheck",
    "deep": "deep",
    "demo": "demo",
    "doctor": "doctor",
    "history": "history",
    "hold": "overrule",
    "hook-times": "hook_times",
    "import": "importing",
    "install": "install",
    "job": "job",
    "learn": "learn",
    "notify": "notify",
    "parse": "parse",
    "pause": "overrule",
    "reboot": "overrule",
    "release": "overrule",
    "report": "report",
    "scan": "scan",
    "silence": "overrule",
    "stats": "stats",
    "status": "status",
    "sweep": "sweep",
    "validate": "validate",
    "why": "why",
    # Hidden: what the controlling side starts on nodes through Slurm.
    "node-task": "node_task",
}
# How --help groups the commands. One that is not named here comes last.
_TOPICS = {
    "Find out what is wrong": ("status", "why", "job", "history"),
    "Take nodes out, and bring them back": (
        "hold",
        "release",
        "reboot",
        "burn-in",
        "silence",
        "pause",
        "sweep",
    ),
    "Test": ("check", "deep", "scan", "configcheck", "baseline", "parse"),
    "Report": ("stats", "report", "acceptance", "bundle", "hook-times"),
    "Set up": ("demo", "install", "doctor", "learn", "import", "validate", "checks", "notify"),
}
_LONGEST_SUMMARY = 200
# These load NumPy, whose idle BLAS threads each spin for 0.1 s. They start no program of a site or a user.
_WITH_ONE_BLAS_THREAD = ("report", "stats")


def _use_config(ctx: click.Context, param: click.Parameter, path: str | None) -> None:
    if path:
        from slurm_gpucheck.api.context import use_config_file

        use_config_file(path)


_CONFIG_OPTION = click.Option(
    ["--config"],
    metavar="FILE",
    callback=_use_config,
    expose_value=False,
    help="Use this config, on this host only.",
)


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name in _WITH_ONE_BLAS_THREAD:
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}")
        function = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name.replace("-", "_")
        command = cast(click.Command, getattr(module, function))
        subcommands = command.commands.values() if isinstance(command, click.Group) else ()
        for each in (command, *subcommands):
            if _CONFIG_OPTION not in each.params:
                each.params.append(_CONFIG_OPTION)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        others = [name for name in COMMANDS if not any(name in names for names in _TOPICS.values())]
        name_width = max(map(len, COMMANDS))
        for topic, names in (*_TOPICS.items(), ("Other", others)):
            rows = []
            for name in names:
                command = self.get_command(ctx, name)
                if command and not command.hidden:
                    rows.append((name.ljust(name_width), command.get_short_help_str(_LONGEST_SUMMARY)))
            if rows:
                with formatter.section(topic):
                    formatter.write_dl(rows)


@click.group(cls=LazyGroup, params=[_CONFIG_OPTION], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gpucheck")
def gpucheck() -> None:
    """A health gate for Slurm GPU clusters.

    Exit codes: 0 pass, 1 warn, 2 fail, 3 unknown (usage and config errors too).
    """


def main() -> int:
    """Click's own codes for errors, 1 and 2, would read as verdicts, so every error exits 3."""
    try:
        return _run()
    except OSError:  # not even the error could be printed
        _discard_output()
        return Status.UNKNOWN.exit_code


def _run() -> int:
    try:
        return gpucheck(prog_name="gpucheck", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        _print_unknown(error.format_message())
    except click.Abort:
        click.echo("gpucheck: interrupted", err=True)
    except GpucheckError as error:
        notice(str(error))
        _print_unknown(str(error))
    except UnicodeEncodeError as error:
        message = f"{error.object!a:.60} cannot be written as {error.encoding} text"
        notice(message)
        _print_unknown(message)
    except OSError as error:
        _report_os_error(error)
    except Exception as error:
        traceback.print_exc()
        _print_unknown(f"internal error: {error!r}")
    return Status.UNKNOWN.exit_code


def _report_os_error(error: OSError) -> None:
    """A full disk or a closed pipe is no bug, so it gets no traceback."""
    if not isinstance(error, BrokenPipeError):
        message = f"{error.filename or 'cannot read or write'}: {error.strerror or error}"
        notice(message)
        _print_unknown(message)
    _discard_output()


def _discard_output() -> None:
    """Python would try to write what is left at exit, fail again and exit 120."""
    null = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(null, descriptor)


def _print_unknown(message: str) -> None:
    """A caller that asked for JSON gets JSON, whatever went wrong."""
    if "--json" in sys.argv:
        import json

        from slurm_gpucheck.model.results import Finding, Report
        from slurm_gpucheck.system.locations import node_name

        report = Report(node_name(), (Finding("gpucheck", Status.UNKNOWN, message),))
        click.echo(json.dumps({"schema": SCHEMA, **report.to_json(), "error": message, "nodes": []}))
