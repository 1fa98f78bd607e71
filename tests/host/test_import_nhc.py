"""`gpucheck import nhc`."""

import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpucheck.api.import_nhc import import_nhc
from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config, toml
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.setup.nhc.call import CONVERTERS
from slurm_gpucheck.setup.nhc.importer import Importer
from slurm_gpucheck.setup.nhc.writer import config_text
from tests.host.faults import MOUNTS, PORT, cpuinfo, dmi, findings, meminfo, printing
from tests.support.cluster import BIN
from tests.test_docs import ROOT

PERIODIC = {"phases": ["periodic"], "pass_codes": [0], "timeout_seconds": 5, "on_timeout": "fail"}
SHELL = PERIODIC | {"timeout_seconds": 15}


def converted(text):
    """The lines, and the config that they give, which must load."""
    importer = Importer()
    lines = importer.convert(text)
    config = Config(toml.parse(config_text("nhc.conf", lines, importer.only_observes, adopt=False)))
    Runner(config), config.verify_scopes()
    return lines, config


@pytest.mark.parametrize(
    ("check", "kind", "keys"),
    [
        (
            "check_fs_mount_ro /sw/ 'nas:*' nfs",
            "mount",
            {"path": "/sw", "access": "ro", "type": ["nfs"], "source": ["nas:*"]},
        ),
        (
            'check_fs_mount -0 -o "!*soft*" -F/h # why',
            "mount",
            {"path": "/h", "options": ["!*soft*"], "severity": "warn"},
        ),
        ("check_fs_free / 1b", "space", {"path": "/", "if_mount_point": True, "min_free": "1K"}),
        ("check_fs_inodes / '' 2M", "space", {"path": "/", "if_mount_point": True, "max_inodes": "2000000"}),
        (
            "check_hw_mem 1024 2tb 512m",
            "memory",
            {"of": "both", "min_total": "1024K", "max_total": "2T", "tolerance": "512M"},
        ),
        ("check_hw_cpuinfo $((1+1)) '' $((2 * (3+4)))", "cpu", {"sockets": 2, "threads": 14}),
        ("check_ps_loadavg '' $((3*$HW_CORES/2+4))", "load", {"minutes": 5, "per_core": 1.5, "limit": 4}),
        ("check_ps_loadavg $(nproc)", "load", {"minutes": 1, "per_thread": 1}),
        ("check_ps_service -k -m '/^x/' x", "daemon", {"name": "x", "program": "/^x/", "running": False}),
        ("check_ps_time 2m30s", "user_process", {"max_cpu_seconds": 150}),
        ("check_file_stat -m 644 /a", "file", {"path": "/a", "mode": 0o644}),
        (r"check_file_contents /a '/a\\.b/' " + '"x y"', "file", {"path": "/a", "lines": [r"/a\.b/", "x y"]}),
        ("check_file_contents \\\n  /a x", "file", {"path": "/a", "lines": ["x"]}),
        ("MCELOG_MAX_CORRECTED_RATE=50 check_hw_mcelog", "dimm", {"max_corrected_per_day": 50}),
        (
            "check_dmi_data_match -! -t 17 '*Unknown'",
            "dmi",
            {"line": "*Unknown", "type": "17", "present": False},
        ),
        ("check_cmd_status ls -l 2>/dev/null", "command", {"command": ["ls", "-l"], **PERIODIC}),
        ("check_cmd_dmesg -m '!/x/'", "command", {"command": ["dmesg"], "output": ["!/x/"], **PERIODIC}),
        ("check_cmd_output -e 'a | b'", "command", {"command": ["bash", "-c", "a | b"], **PERIODIC}),
        ("/opt/my_check.sh ${X:-7}", "command", {"command": ["/opt/my_check.sh", "7"], **SHELL}),
        (
            "ibstat | grep -q Active",
            "command",
            {"command": ["bash", "-c", "ibstat | grep -q Active"], **SHELL},
        ),
    ],
)
def test_a_line_is_read_as_nhc_reads_it(check, kind, keys):
    (line,), config = converted(f"# a comment\n\n *||{check}")
    assert (line.line, line.tables) == (3, ((kind, keys),))
    assert len(config.host_rules) + len(config.commands) == 1


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("* || check_gpu_count 8", "your own function.*`gpus` in a profile"),
        ("* || systemctl restart munge", "changes the node"),
        ("* || pgrep munged || service munge start", "changes the node"),
        ("* || check_cmd_status sudo rm -rf /tmp/x", "changes the node"),
        ("* || check_hw_eth $(ls /sys/class/net)", "a command's output"),
        ("* || check_hw_ib 100 || check_hw_ib 200", r"`\|\|`"),
        ("* || check_hw_eth $NIC", r"\$NIC no fixed value"),
        ("* || check_hw_cpuinfo 2 $HW_CORES", "write the number"),
        ("* || check_fs_free / lots", "not a size"),
        ("* || check_fs_mount -Z -f /", "NHC refuses it too"),
        ("* || check_file_contents /a '/(/'", "bad pattern"),
        ("* || check_file_test -r '/a", "quote is not closed"),
        ("* || check_fs_free /", "lacks an argument"),
        ("@gpu@ || check_hw_eth eth0", "no host name can fit"),
        ("check_hw_eth eth0", "NHC skips it too"),
    ],
)
def test_what_is_dropped_says_why(line, why):
    (found,), config = converted(line)
    assert found.outcome == "dropped" and re.search(why, found.why)
    assert not config.host_rules and not config.commands


def test_targets_and_variables_that_differ_between_nodes():
    _, config = converted(
        """
        * || export NIC=eth0 ARGS="-t nfs"
        gpu* || NIC=ib0
        {gpu[03-04]} || NIC="$NIC.1"
        !login? || check_hw_eth ${NIC}
        /^gpu0[12]/ || check_fs_mount $ARGS -f /a && check_hw_eth two
        n[01-10] || check_hw_eth glob
        /^r[1-2][09-10]/ || check_hw_eth regex
        {c[1,3]} || check_hw_eth list
        """
    )

    def wanted(node):
        rules = [rule for rule in config.host_rules if rule.applies_to(node, f"{node}.example", {})]
        return " ".join(vars(rule).get("name") or f"{rule.path} {rule.type[0]}" for rule in rules)

    assert {node: wanted(node) for node in ("gpu01", "gpu03", "n05", "n1", "c3", "r210", "login1")} == {
        "gpu01": "ib0 two /a nfs",
        "gpu03": "ib0.1",
        "n05": "eth0",
        "n1": "eth0 glob",
        "c3": "eth0 list",
        "r210": "eth0 regex",
        "login1": "",
    }


def test_a_site_that_marks_no_node_offline_only_observes():
    assert converted("* || export MARK_OFFLINE=0")[1].mode == "observe"
    assert converted("* || export MARK_OFFLINE=1")[1].mode == "enforce"


def test_the_command_runs_nothing_and_accounts_for_each_line(tmp_path):
    checks = [
        "check_hw_eth `touch ran`",
        "export A=$(touch ran)",
        "touch ran",
        "check_cmd_status ./mark",
        "check_hw_eth a",
    ]
    (tmp_path / "mark").write_text("#!/bin/sh\ntouch ran\n")
    (tmp_path / "mark").chmod(0o755)
    text = "\ufeff# caf\xe9\n" + "".join(f"* || {check}\n" for check in checks)
    (tmp_path / "nhc.conf").write_text(text, newline="\r\n")

    def run(*options):
        command = [BIN / "gpucheck", "import", "nhc", "nhc.conf", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    answer, plain = json.loads(run("--json").stdout), run()
    outcomes = [(line["line"], line["outcome"], bool(line["why"])) for line in answer["lines"]]
    assert outcomes == [
        (2, "dropped", True),
        (3, "dropped", True),
        (4, "dropped", True),
        (5, "command", False),
        (6, "native", True),
    ]
    assert plain.stdout == answer["config"] and "Dropped lines 2, 3: " in plain.stderr
    assert not (tmp_path / "ran").exists()
    assert "sweeper" not in toml.parse(plain.stdout)
    assert toml.parse(run("--adopt").stdout)["sweeper"] == {"adopt": ["NHC:*"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"Name=n1\n", "not an nhc.conf"), ("* || a".encode("utf-16"), "UTF-8"), (b"#" * 2**19, "larger than")],
    ids=["another file", "UTF-16", "huge"],
)
def test_a_bad_file_is_refused(tmp_path, content, cause):
    (tmp_path / "nhc.conf").write_bytes(content)
    with pytest.raises(GpucheckError, match=cause):
        import_nhc(tmp_path / "nhc.conf")


WORDS = st.sampled_from(
    ["/a", "1", "5%", "2g", "-f", "-m", "-t", "-!", "''", '"$A"', "A=1", "$((A+1))", ";", "|", "1.x", "{"]
)
LINES = st.tuples(
    st.sampled_from(["*", "n*", "{n[1-2]}"]),
    st.sampled_from([*CONVERTERS, "export", ""]),
    st.lists(WORDS | st.text(max_size=3), max_size=4),
)


@given(st.lists(LINES, max_size=12))
def test_any_file_gives_a_config_that_loads(lines):
    found, _ = converted(
        "\n".join(f"{target} || {check} {' '.join(words)}" for target, check, words in lines)
    )
    assert all(line.why for line in found if line.outcome == "dropped")


def test_imported_rules_find_planted_faults(host):
    checks = """check_hw_cpuinfo 2 4 8; check_hw_physmem 2tb 2tb 3%; check_hw_mem_free 1g; check_hw_eth eth9
    check_ps_loadavg '' $((2*HW_CORES)); check_hw_ib 400 mlx5_0:1; check_hw_mcelog
    check_ps_service -u root sshd
    check_fs_mount_rw -t 'nfs*' -f /home; check_dmi_data_match "BIOS Information: Version: 2.11.0"
    check_cmd_output -m 'NTP synchronized: yes' -e timedatectl"""
    lines = Importer().convert("".join(f"n1 || {line}\n" for line in checks.splitlines()))
    host.configure("[checks.port-state]\nmode = 'off'\n" + config_text("nhc.conf", lines, False, False))
    printing(host, "timedatectl", any="  NTP synchronized: yes\n")
    assert findings(host) == []
    printing(host, "timedatectl", any="  NTP synchronized: no\n")
    printing(host, "dmidecode", any=dmi("2.8.1"))
    planted = {
        "proc/cpuinfo": cpuinfo(6),
        "proc/meminfo": meminfo(10**9, 1000),
        "proc/loadavg": "1 9 1",
        "proc/mounts": MOUNTS.format("ro"),
        f"{PORT}/state": "1: DOWN",
        "sys/devices/system/edac/mc/mc0/ce_count": 10,
    }
    host.change(files=planted, remove=["proc/900/*", "sys/class/net/eth9/*"])
    failed = (
        "host-cpus memory-size memory-free host-interface host-load host-port dimm-errors host-daemon mounts"
    )
    found = {check for check, verdict, _ in findings(host) if verdict.startswith("fail")}
    assert found == {*failed.split(), "host-dmi", "nhc-timedatectl"}


def test_the_page_has_each_of_nhcs_checks():
    page = (ROOT / "docs/nhc.md").read_text()
    assert [check for check in CONVERTERS if f"`{check}`" not in page] == []


@pytest.mark.samples
def test_the_public_files_import_with_their_stock_checks(samples):
    files = sorted((samples.parent / "field-data/nhc").glob("*.conf"))
    assert len(files) == 5
    for file in files:
        lines, _ = converted(file.read_text())
        assert len(lines) == len(re.findall(r"(?m)^ *[^#\s].*\|\||^\*\|\|", file.read_text()))
        assert [line for line in lines if line.outcome == "dropped" and "own function" not in line.why] == []
