"""The host's checks, on a simulated node with stand-ins for outside programs."""

import json
import subprocess
import time

import pytest

from slurm_gpucheck.config import Config, toml
from slurm_gpucheck.model.errors import ConfigError
from tests.host import faults
from tests.host.faults import FAULTS, LOOK_ALIKES, NVME, findings, meminfo, on_path, printing, program


def deep_findings(node):
    imports = "import os; from slurm_gpucheck import config; from slurm_gpucheck.node import fast_checks"
    imports += f"; os.environ.update({on_path(node)})"
    found = node.evaluate(imports, "fast_checks.run_checks(config.load(), 'deep').report.findings")
    return [(check, status) for check, status, *_ in found]


@pytest.mark.parametrize(("check", "verdict", "words", "plant"), FAULTS, ids=[f[0] for f in FAULTS])
def test_a_fault_of_the_host_is_named_by_its_check_alone(host, check, verdict, words, plant):
    plant(host)
    found = findings(host)
    assert {finding[:2] for finding in found} == {(check, verdict)} and words in found[0][2]


def test_look_alikes_stay_quiet(host):
    for plant in LOOK_ALIKES:
        plant(host)
    assert findings(host) == []


def test_a_prolog_starts_no_program_and_judges_no_idle_memory(host):
    for name in ("ipmitool", "nvme", "systemctl", "dmidecode"):
        program(host, name, f"touch {host.folder}/ran")
    host.change(files={"proc/meminfo": meminfo(available=1000)})
    assert [check for check, *_ in findings(host, "prolog")] == ["memory-free"]
    assert not (host.folder / "ran").exists()


def test_a_prolog_notices_that_a_known_daemon_has_died(host):
    assert findings(host, "prolog") == []
    host.change(files={"proc/900/status": "Name:\tsshd\nState:\tZ (zombie)\nUid:\t0\t0\t0\t0"})
    assert findings(host, "prolog") == [("host-daemon", "fail recheck", "sshd is not running as root")]


def test_a_port_rule_holds_beside_a_profile_that_names_no_port(host):
    host.configure('[profiles.a]\nhosts = "n1"\n[[host.port]]\nrate_gbits = 400\n')
    assert findings(host) == []
    host.change(files={f"{faults.PORT}/phys_state": "2: Polling"})
    assert findings(host) == [("host-port", "fail recheck", "the best RDMA port is not active")]


def test_a_running_jobs_memory_is_no_fault(host):
    host.hook("prolog", SLURM_JOB_ID="7")
    host.change(files={"proc/meminfo": meminfo(available=10**8)})
    assert findings(host) == []


def test_a_lost_drive_and_a_fatal_event_outlast_a_reboot_but_not_a_release(host):
    host.configure()
    faults.bmc_logs("Thermal Trip")(host)
    host.change(remove=[f"{NVME}/*"])
    assert [check for check, *_ in findings(host)] == ["nvme-drive", "bmc-log"]
    host.change(files={"proc/sys/kernel/random/boot_id": "another"})
    assert {check for check, *_ in findings(host, "prolog")} == {"nvme-drive", "bmc-log"}
    assert host.gpucheck("check", "--clear", **on_path(host)).returncode == 0


def test_a_drive_that_is_replaced_or_given_to_another_driver_is_not_lost(host):
    host.configure()
    host.change(files={f"{NVME}/address": "0000:d0:00.0"})
    assert findings(host) == []
    host.node.links["sys/bus/pci/devices/0000:d0:00.0/driver"] = "sys/bus/pci/drivers/vfio-pci"
    host.change(remove=[f"{NVME}/*"])
    assert findings(host) == []


def test_a_silent_bmc_keeps_a_node_out_only_if_it_last_showed_a_fault(host):
    printing(host, "ipmitool", sdr="no answer")
    assert deep_findings(host) == [("bmc-sensors", "warn")]
    printing(host, "ipmitool", sdr="CPU Temp | 101 degrees C | nr")
    assert deep_findings(host) == [("bmc-sensors", "fail")]
    printing(host, "ipmitool", sdr="no answer")
    assert deep_findings(host) == [("bmc-sensors", "unknown")]
    program(host, "ipmitool", "echo Could not open device at /dev/ipmi0 >&2; exit 1")
    assert findings(host) == []


@pytest.mark.slow
def test_a_hung_ipmitool_is_unknown_and_costs_no_other_verdict(host):
    program(host, "ipmitool", "exec sleep 600")
    host.change(remove=["proc/900/*"])
    found = {finding[:2] for finding in findings(host)}
    assert found == {
        ("host-daemon", "fail recheck"),
        ("bmc-log", "unknown none"),
        ("bmc-sensors", "unknown none"),
    }


def test_a_first_look_at_the_bmcs_log_counts_only_this_boot(make_node):
    node = make_node("t4")
    recent = time.strftime("%m/%d/%Y | %H:%M:%S", time.localtime(time.time() - 600))
    log = faults.event(1, "IERR") + f"2 | {recent} | CPU | Thermal Trip | Asserted\n"
    printing(node, "ipmitool", sdr="Fan | 1 RPM | ok", sel=log)
    assert findings(node) == [("bmc-log", "fail inspect", "CPU logged Thermal Trip")]


@pytest.mark.samples
def test_the_public_samples_get_their_verdicts(make_node, samples):
    def sample(name):
        return (samples.parent / f"field-data/host/{name}.txt").read_text()

    node = make_node("t4")
    node.change(files={f"{NVME}/state": "live"})
    printing(node, "smartctl", any=sample("smartctl-nvme-worn-excerpt"))
    printing(node, "ipmitool", sdr=sample("ipmitool-sdr"), sel="SEL has no entries")
    assert findings(node) == []
    printing(node, "smartctl", any=sample("smartctl-nvme-worn-excerpt").replace("0x04", "0x0c"))
    assert findings(node) == [("nvme-smart", "fail inspect", "nvme1 drive has become read-only")]
    printing(node, "nvme", any=sample("nvme-smart-log"))
    printing(node, "ipmitool", sdr=sample("ipmitool-sdr-elist"), sel=sample("ipmitool-sel-list"))
    assert findings(node) == []
    printing(node, "ipmitool", sel=sample("ipmitool-sel-list") + sample("ipmitool-sel-hardware-failure"))
    assert [finding[:2] for finding in findings(node)] == [("bmc-log", "warn inspect")]
    assert findings(node) == []


def test_a_process_is_stuck_only_if_it_never_runs(host):
    def waiting(pid, switches, flags=0):
        stat = f"{pid} (cp) D 1 0 0 0 0 {flags} " + "0 " * 40
        status = f"State:\tD\nvoluntary_ctxt_switches:\t{switches}"
        host.change(files={f"proc/{pid}/stat": stat, f"proc/{pid}/status": status})

    waiting(70, 5), waiting(71, 5), waiting(72, 5, flags=0x200000)
    assert findings(host) == []
    host.wait(200)
    waiting(71, 6)
    assert findings(host) == [
        ("stuck-process", "warn reboot", "process 70 (cp) has been stuck in the kernel for 200 s")
    ]


def test_uneven_reclaim_fails(host):
    def kswapd(pid, seconds):
        host.node.process(pid, f"kswapd{pid}")
        stat = f"{pid} (kswapd{pid}) S 2 " + "0 " * 10 + f"{seconds * 100} " + "0 " * 38
        host.change(files={f"proc/{pid}/stat": stat, f"proc/{pid}/cmdline": ""})

    host.configure("[[host.kswapd]]\n")
    kswapd(10, 5), kswapd(11, 400)
    assert findings(host) == []
    kswapd(11, 600)
    assert [finding[:2] for finding in findings(host)] == [("host-kswapd", "fail reboot")]


@pytest.mark.parametrize(
    ("answer", "leap", "fails"), [(0, "", False), (5, "Normal", False), (5, "Not synchronised", True)]
)
def test_the_clock_is_judged_by_the_kernel_and_then_by_chrony(host, answer, leap, fails):
    library = host.folder / "clock.so"
    source = f"int adjtimex(void *timex) {{ return {answer}; }}"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=source, text=True, check=True)
    printing(host, "chronyc", any=f"Leap status     : {leap}\n")
    host.configure("[[host.clock]]\n")
    report = host.check(LD_PRELOAD=str(library), **on_path(host))
    assert report["reason"] == (
        "gpucheck: recheck the clock is not synchronised [host-clock]" if fails else ""
    )


def test_learn_fills_in_the_host(host):
    passing = ["x /home/ann nfs rw", "/dev/loop0 /mnt/image ext4 ro", "/dev/nvme0n1p1 /jobs/7 ext4 rw"]
    table = ["/dev/nvme0n1p1 / ext4 rw", "auto /home autofs rw", "nas:/p /projects nfs4 rw", *passing]
    host.change(files={"proc/mounts": " 0 0\n".join(table)})
    host.node.process(901, "munged", 64)
    host.change()
    host.learn()
    (rules,) = [profile["host"] for profile in toml.parse(host.profile)["profiles"].values()]
    assert [rule["path"] for rule in rules["mount"]] == ["/", "/projects"] and rules["nvme"] == [{"count": 2}]
    assert findings(host) == []
    changes = {"proc/mounts": "/dev/sda / ext4 ro 0 0", "proc/cpuinfo": faults.cpuinfo(6)}
    host.change(files=changes | {"proc/meminfo": meminfo(2_047_000_000)}, remove=["proc/901/*"])
    assert sorted(check for check, *_ in findings(host)) == [
        "host-cpus",
        "host-daemon",
        "memory-size",
        "mounts",
        "mounts",
    ]


def test_a_saved_snapshot_keeps_the_hosts_fault(host):
    host.change(files={"proc/mounts": faults.MOUNTS.format("ro"), f"{NVME}/state": "dead"})
    saved = host.folder / "saved.json"
    live = host.gpucheck("check", "--json", "--save", saved, **on_path(host))
    replayed = host.gpucheck("check", "--json", "--replay", saved)
    assert json.loads(replayed.stdout)["findings"] == json.loads(live.stdout)["findings"] != []


@pytest.mark.parametrize(
    ("scope", "applies"),
    [
        ('hosts = "n[1-4]"', True),
        ('hosts = "n[2-4]"', False),
        ('hostname = ["gpu07.*", "!n2"]', True),
        ('hostname = ["!n1"]', False),
    ],
)
def test_rules_and_commands_apply_to_their_hosts(host, scope, applies):
    host.change(files={"proc/sys/kernel/hostname": "gpu07.example"})
    command = f'[commands.mine]\ncommand = ["false"]\nfail_codes = [1]\n{scope}\n'
    host.configure(f"[[host.cpu]]\ncores = 99\n{scope}\n{command}")
    assert [check for check, *_ in findings(host, "prolog")] == (["host-cpus", "mine"] if applies else [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[host.mounts]]\npath = '/a'", "did you mean 'mount'"),
        ("[[host.mount]]\ntype = ['nfs']", r"host.mount\[1\].path is missing"),
        ("[[host.file]]\npath = 'etc'", "absolute"),
        ("[[host.space]]\npath = '/'\nmin_free = 'lots'", "must be like"),
        ("[[host.file]]\npath = '/a'\nlines = ['/(/']", "bad pattern"),
        ("[[host.load]]\nlimit = 3\nminutes = 10", "1, 5 or 15"),
        ("[[profiles.a.host.cpu]]\ncores = 'many'", "whole number"),
        ("[[host.clock]]\nhosts = 'n[4-1'", "bad host list"),
    ],
)
def test_a_bad_rule_is_refused(text, words):
    with pytest.raises(ConfigError, match=words):
        Config(toml.parse(text)).verify_scopes()
