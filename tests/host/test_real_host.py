"""Imported rules on this machine's real kernel, in private namespaces. Nothing is simulated."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from slurm_gpucheck.api.import_nhc import import_nhc
from tests.support import file_server
from tests.support.cluster import BIN, wait_until

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not os.path.exists("/dev/fuse"), reason="needs root and FUSE"
)
# The kernel's log and the machine's own memory are shared with whatever else runs here.
OF_THE_MACHINE = "disk file-system kernel-stall lockup kernel-oops kernel-log out-of-memory memory-idle"
REAPER = "import os, signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); signal.pause()"


class Namespace:
    def __init__(self, folder):
        self.folder = folder
        private = ["--mount", "--pid", "--net", "--uts", "--mount-proc", "--kill-child"]
        self.holder = subprocess.Popen(
            ["unshare", *private, sys.executable, "-c", REAPER], stdout=subprocess.PIPE
        )
        self.holder.stdout.readline()
        pid = Path(f"/proc/{self.holder.pid}/task/{self.holder.pid}/children").read_text().strip()
        self.enter = ["nsenter", "-t", pid, "-m", "-p", "-n", "-u", f"--wdns={folder}"]
        self.env = {"PATH": os.environ["PATH"], "GPUCHECK_STATE_DIR": f"{folder}/state"}
        self.env["GPUCHECK_CONFIG"] = f"{folder}/config.toml"
        self.sh("mount -t tmpfs tmpfs /dev/shm -o size=4m; mkdir data")

    def sh(self, script):
        done = subprocess.run(
            [*self.enter, "sh", "-ec", script], env=self.env, stdout=subprocess.PIPE, text=True
        )
        assert done.returncode == 0, script
        return done.stdout

    def start(self, command):
        """Returns its pid in the namespace."""
        return self.sh(f"{command} >/dev/null 2>&1 & echo $!").strip()

    def use(self, *checks, more=""):
        (self.folder / "nhc.conf").write_text("".join(f"* || {check}\n" for check in checks))
        imported = import_nhc(self.folder / "nhc.conf")
        assert imported.dropped == []
        quiet = "".join(f"[checks.{name}]\nmode = 'off'\n" for name in OF_THE_MACHINE.split())
        gate = "[gate]\nconfirm_interval_seconds = 0\nboot_grace_seconds = 0\n"
        (self.folder / "config.toml").write_text(imported.config + gate + quiet + more)

    def findings(self, phase="periodic"):
        report = json.loads(self.sh(f"{BIN}/gpucheck check --json --phase {phase} || true"))
        return [f"{f['status']} {f['message']} [{f['check']}]" for f in report["findings"]]

    def stuck(self):
        return [row for row in self.sh("ps -eLo stat=,pid=").splitlines() if row.startswith("D")]


@pytest.fixture
def box(tmp_path):
    namespace = Namespace(tmp_path)
    yield namespace
    namespace.holder.kill()
    namespace.holder.communicate()


def test_a_tmpfs_that_fills_turns_read_only_and_goes(box):
    data = box.folder / "data"
    box.sh("mount -t tmpfs tmpfs data -o size=1m,nr_inodes=20; mkdir data/sub; ln -s data link")
    box.use(
        f"check_fs_mount_rw -t tmpfs -f {data}",
        f"check_fs_used {data} 50%",
        f"check_fs_ifree {data} 10",
        f"check_fs_free {data}/sub 90%",
        f"check_fs_free {data}/none 90%",
        f"check_fs_mount -f {box.folder}/link",
    )
    box.sh("head -c 500k /dev/zero > data/a")
    assert box.findings("prolog") == []
    box.sh("head -c 12k /dev/zero > data/b")
    assert box.findings("prolog") == [f"fail {data} has 512 KiB in use (50%), limit 50% [free-space]"]
    box.sh("head -c 512k /dev/zero > data/c")
    assert f"fail {data}/sub has 0 B free (0%), expected at least 90% [free-space]" in box.findings()
    box.sh("rm data/?; cd data; touch 1 2 3 4 5 6 7 8 9")
    assert box.findings() == [f"fail {data} has 9 inodes free (45%), expected at least 10 [free-space]"]
    box.sh("rm data/?; mount -o remount,ro data")
    assert box.findings("prolog") == [f"fail {data} is mounted read-only [mounts]"]
    box.sh("umount data")
    assert box.findings()[0] == f"fail {data} is not mounted [mounts]"


def test_a_full_dev_shm_fails_with_no_config(box):
    box.use()
    box.sh("head -c 3M /dev/zero > /dev/shm/a")
    assert box.findings() == []
    box.sh("head -c 1M /dev/zero > /dev/shm/b")
    assert box.findings("epilog")[0].startswith("warn")
    assert box.findings("prolog") == [
        "fail /dev/shm is 100% full with no job running: 0 B free [shared-memory]"
    ]


def test_a_mount_that_stops_answering_hangs_no_check_and_piles_up_nothing(box):
    data, silence = box.folder / "data", box.folder / "silence"
    server = box.start(f"{sys.executable} {file_server.__file__} {data} {silence}")
    wait_until(lambda: str(data) in box.sh("cat /proc/mounts"), "the mount")
    command = f"[commands.df]\ncommand = ['df', '{data}']\ntimeout_seconds = 2\n"
    sentinel = f"check_file_test -! -e {data}/broken"
    box.use(f"check_fs_mount_rw -f {data}", f"check_fs_free {data} 5%", sentinel, more=command)
    assert box.findings() == []

    silence.touch()
    hung = f"fail {data} does not answer [mounts]"
    assert box.findings("prolog") == [hung, "unknown df: no answer in 2 s [df]"]
    stuck = box.stuck()
    assert stuck
    for _ in range(2):
        assert box.findings() == [hung, "unknown df: its last run is still stuck [df]"]
    assert box.stuck() == stuck

    silence.unlink()
    wait_until(lambda: not box.stuck(), "the stuck children to end")
    assert box.findings() == []
    box.sh(f"kill {server}")
    assert box.findings()[0] == f"fail {data} cannot be used: Transport endpoint is not connected [mounts]"


def test_daemons_sockets_and_stray_processes(box):
    listen = "import socket, time; s = socket.create_server(('', 6818)); time.sleep(600)"
    box.sh("cp /bin/sleep mydaemon; cp /bin/sleep slurmstepd; ip link set lo up")
    daemon, listener = box.start("./mydaemon 600"), box.start(f'{sys.executable} -c "{listen}"')
    box.use(
        "check_ps_service -u root -r mydaemon",
        "check_net_socket -p tcp -s LISTEN -l '*:6818' -u root",
        "check_ps_userproc_lineage die",
        "check_ps_physmem -A -m '*mydaemon' 1g",
        "check_hw_eth lo",
    )
    wait_until(lambda: "6818" in box.sh("ss -ltn"), "the socket")
    assert box.findings() == []
    box.sh(f"kill {daemon} {listener}")
    stray = box.start("setpriv --reuid 4321 sleep 600")
    assert box.findings() == [
        "fail mydaemon is not running as root [host-daemon]",
        "fail no socket has protocol tcp, local *:6818, state LISTEN, user root [host-socket]",
        f"fail process {stray} (sleep) of 4321 belongs to no job [host-user-process]",
    ]
    box.use("check_ps_mem -u 4321 100k", "check_ps_cpu 90", "check_ps_time 1m")
    (finding,) = box.findings()
    assert "of virtual memory, limit 100K" in finding


def test_files(box):
    file = box.folder / "file"
    file.write_text("root:x:0:0:\n")
    file.chmod(0o644)
    box.use(
        "check_file_test -c -r -w /dev/null",
        "check_file_stat -m 0666 -u 0 -G root -t 1 -T 3 /dev/null",
        f"check_file_test -r -s -f {file}",
        f"check_file_stat -M 0640 -U root -n 7200 {file}",
        f"check_file_contents {file} '/^root:x:0:/' '!*secret*'",
        f"check_file_test -! -e {box.folder}/nologin",
    )
    assert box.findings() == []
    file.write_text("root:x:0:0:\na secret of root's\n")
    os.utime(file, (0, time.time() - 8000))
    box.sh("touch nologin; mount --bind /dev/zero /dev/null")
    said = "\n".join(box.findings("prolog"))
    for words in (
        "minor number 5, expected 3",
        "expected within 7,200 s",
        "like *secret*",
        "nologin must not",
    ):
        assert words in said
    assert "of root's" not in said
