"""IMEX on a simulated tray, with a stand-in for nvidia-imex-ctl that prints a table."""

import os

import pytest

from tests.support.trays import verdict_of

PROFILE = '[gate]\nconfirm_samples = 1\n[profiles.racks]\nextends = "gb300"\nimex = "{}"\n'


def table(cut_off=(), cell="D", stopped=(), size=6, starred=True):
    """This node is number 0. `cut_off` are on one side of a split, and the rest on the other."""
    lines = ["Nodes:"]
    for node in range(size):
        address = f"* 192.0.2.{node} *" if starred and node == 0 else f"- 192.0.2.{node}"
        state = "UNAVAILABLE" if node in stopped else "READY"
        lines.append(f"Node #{node}   {address}      - {state}      - Version: 580.173.02")
    lines.append(" Nodes From\\To  " + "   ".join(map(str, range(size))))
    for one in range(size):
        cells = [cell if (one in cut_off) != (other in cut_off) else "C" for other in range(size)]
        cells = ["I" if {one, other} & set(stopped) else each for other, each in enumerate(cells)]
        lines.append(f"       {one}        " + "   ".join(cells))
    return "\n".join([*lines, "Domain State: UP"])


@pytest.fixture
def judge(tray, tmp_path):
    def judged(printed, mode="any", own_address="192.0.2.0", phase="periodic"):
        (tmp_path / "printed").write_text(printed)
        tool = tmp_path / "nvidia-imex-ctl"
        tool.write_text(f'#!/bin/sh\n[ "$*" = -N ] && cat {tmp_path}/printed\n')
        tool.chmod(0o755)
        tray.node.process(2002, "nvidia-imex")
        tray.change(files={"proc/net/fib_trie": f"     |-- {own_address}\n        /32 host LOCAL"})
        return tray.judge(PROFILE.format(mode), phase, PATH=f"{tmp_path}:{os.environ['PATH']}")

    return judged


CASES = {
    "all connected": (table(), "always", "pass none"),
    "a dead peer": (table(stopped=[3]), "always", "pass none"),
    "a peer is cut off": (table([3]), "always", "pass none"),
    "a peer has another version": (table([3, 4], "!V!"), "always", "pass none"),
    "this node is cut off": (table([0]), "always", "fail recheck"),
    "known by its address": (table([0], starred=False), "always", "fail recheck"),
    "cut off, perhaps between jobs": (table([0], "!M!"), "per-job", "warn config"),
    "this node has another version": (table([0, 1], "!V!"), "per-job", "fail config"),
    "an even split": (table([0, 1, 2], "!V!"), "always", "warn config"),
    "it reaches no peer": (table(stopped=range(1, 6)), "always", "fail recheck"),
    "the job's other daemons have stopped": (table(stopped=range(1, 6)), "per-job", "pass none"),
    "it is not ready": (table(stopped=[0]), "always", "fail recheck"),
    "the tool fails": ("Failed to connect", "always", "unknown none"),
    "the tool fails where nothing is expected": ("Failed to connect", "any", "pass none"),
}


@pytest.mark.parametrize("case", CASES)
def test_only_this_nodes_own_connections_count(judge, case):
    printed, mode, verdict = CASES[case]
    report = judge(printed, mode)
    assert verdict_of(report) == verdict, report.reason


def test_a_prolog_does_not_wait_for_the_tool(judge):
    assert judge(table([0]), "always", phase="prolog").status == "pass"


def test_a_stopped_daemon_is_a_fault_only_where_it_must_always_run(tray):
    assert [tray.judge(PROFILE.format(mode)).status for mode in ("any", "per-job")] == ["pass", "pass"]
    assert "config nvidia-imex is not running" in tray.judge(PROFILE.format("always"), "prolog").reason


def test_a_channel_is_needed_only_where_the_profile_says_so(tray):
    config = PROFILE.format("any") + "imex_channel = true"
    assert "no IMEX channel" in tray.judge(config).reason
    tray.change(files={"dev/nvidia-caps-imex-channels/channel0": ""})
    assert tray.judge(config).status == "pass"


@pytest.mark.samples
def test_the_public_tables(samples, judge):
    folder = samples.parent / "field-data/nvl72"
    rack = (folder / "imex-ctl-N-18-nodes.txt").read_text()
    assert judge(rack, "always", "192.0.2.18").status == "pass"
    last_is_cut_off = rack.replace("17        " + "C   " * 17, "17        " + "D   " * 17)
    assert "cut off from 17 of 17" in judge(last_is_cut_off, "always", "192.0.2.18").reason
    assert judge(last_is_cut_off, "always", "192.0.2.1").status == "pass"
    split = judge((folder / "imex-ctl-N-version-split.txt").read_text(), "always")
    assert split.status == "warn" and "2 of 3 running peers: another version" in split.reason
