"""What people read fits 80 columns, and what programs read is in the manual."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from slurm_gpucheck.cli import gpucheck
from slurm_gpucheck.cli.doctor import fix_lines
from slurm_gpucheck.cli.table import Cell, Layout
from tests.review.test_commands import SUITE
from tests.support.cluster import BIN

DOCS = Path(__file__).parents[2] / "docs"
COMMANDS = ["status", "why n1", "why n2", "why n3", "history", "stats --by week --by partition"]


def test_every_command_with_json_is_in_the_manual():
    context = click.Context(gpucheck)
    commands = {name: gpucheck.get_command(context, name) for name in gpucheck.list_commands(context)}
    with_json = {name for name, each in commands.items() if any("--json" in p.opts for p in each.params)}
    first_column = " ".join(re.findall(r"^\| (.*?) \|", (DOCS / "json.md").read_text(), re.MULTILINE))
    assert len(with_json) > 15 and with_json <= set(re.findall(r"`(.*?)`", first_column))


def test_help_has_a_whole_line_for_each_command():
    shown = CliRunner().invoke(gpucheck, ["--help"], terminal_width=78).stdout
    summaries = dict(re.findall(r"^  ([a-z][\w-]+)  +(.*)$", shown, re.MULTILINE))
    assert summaries.keys() == set(gpucheck.list_commands(None)) - {"node-task"}
    assert [text for text in summaries.values() if not re.search(r"[^.]\.$", text)] == []


def test_a_long_fix_fits_and_can_still_be_pasted():
    command = f"echo {' '.join(['/opt/gpucheck/bin'] * 9)}  # with the same --prefix as before"
    lines = fix_lines(command, 80)
    pasted = "\n".join(lines).removeprefix("  fix: ")
    assert max(map(len, lines)) <= 80 and subprocess.getoutput(pasted) == subprocess.getoutput(command)
    sentence = fix_lines("see the log, " * 9, 80)
    assert len(sentence) == 2 and "\\" not in sentence[0]
    setting = "SchedulerParameters=" + "bf_continue," * 9
    assert fix_lines(setting, 80) == [f"  fix: {setting}"]


def test_a_table_wraps_between_words_and_drops_empty_columns():
    def lines(*texts):
        rows = [[Cell(text, text) for text in texts]]
        layout = Layout.fitting(["NODES", "ACTION", "FINDING"], rows, 60).without_empty_columns(rows)
        return list(layout.lines(rows[0]))

    assert lines("n1", "", "x" * 45 + " 0000:2a:00.0") == ["n1     " + "x" * 45, "       0000:2a:00.0"]
    assert lines("n1," * 19, "rma", "gone") == ["rma     gone", "    " + "n1," * 19]


@pytest.mark.slurm
def test_output_is_plain_at_80_columns_and_its_keys_are_documented(make_cluster):
    cluster = make_cluster(nodes=3, config=SUITE)
    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 2})
    cluster.health_check("n1")
    cluster.gpucheck("hold", "n2", "--why", "cable swap")
    cluster.run("scontrol", "update", "nodename=n3", "state=down", "reason=Not responding")
    cluster.gpucheck("sweep", "--once")
    pages = " ".join((DOCS / f"{page}.md").read_text() for page in ("json", "review", "stats"))
    shown = {}
    for words in COMMANDS:
        line = f"stty cols 80; COLUMNS=80 NO_COLOR=1 {shlex.quote(str(BIN / 'gpucheck'))} {words}; true"
        shown[words] = re.sub(r"\x1b\[[\d;]*m", "", cluster.run("script", "-qc", line, "/dev/null"))
        print(shown[words])
        assert max(map(len, shown[words].splitlines())) <= 80, words
        keys = json.loads(cluster.gpucheck(*words.split(), "--json").stdout)
        assert [key for key in keys if f"`{key}`" not in pages] == [], words
    assert "0000:2a:00.0" in shown["status"] and "(s)" not in "".join(shown.values())
    assert "Reason: held by root: cable swap" in shown["why n2"] and "repair" not in shown["why n2"]
    assert "taken out by Slurm" in shown["why n3"] and "whoever" not in shown["why n3"]
