"""What people read fits 80 columns, and what programs read is in the manual."""

import json
import re
import shlex
from pathlib import Path

import click
import pytest

from slurm_gpucheck.cli import gpucheck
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
