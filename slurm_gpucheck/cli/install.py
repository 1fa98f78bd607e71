"""`gpucheck install`."""

from collections.abc import Sequence
from pathlib import Path

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import json_option, print_json, print_line, print_paragraph

FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.option("--prefix", type=FOLDER, default="/", help="Put every file below this folder.")
@click.option("--state-dir", type=FOLDER, help="Keep state here, such as on local disk with a shared prefix.")
@json_option
def install(prefix: Path, state_dir: Path | None, as_json: bool) -> None:
    """Install the hooks, a config and the systemd unit.

    It prints the lines for slurm.conf, but changes nothing of Slurm's and overwrites no config.
    Run it again after an upgrade.
    """
    result = api.install(prefix=prefix, state_dir=state_dir)
    if as_json:
        print_json(result.to_json())
        return
    for file in result.files:
        print_line(f"{file.outcome:8}", f"{file.path} ({file.note})" if file.note else file.path)
    if result.slurm_answered:
        merging = "they include your present values"
    else:
        merging = "Slurm did not answer, so merge them with yours"
    _print_block(
        f"Put these lines in slurm.conf, then run `scontrol reconfigure` ({merging}):", result.slurm_conf
    )
    _print_block(
        "For --gpucheck=deep in sbatch, srun and salloc, put this in plugstack.conf:", [result.plugstack_conf]
    )
    _print_block("Then check the installation, and start the sweeper on one machine:", result.next_commands)
    if result.mode == "observe":
        print_line("")
        print_paragraph(
            f"{result.config_path} is in observe mode, so no node will be drained. `gpucheck status` shows "
            'what would be. When you agree with it, set mode = "enforce".'
        )


def _print_block(heading: str, lines: Sequence[str]) -> None:
    print_line("")
    print_paragraph(heading)
    print_line("")
    for line in lines:
        print_line(line)
