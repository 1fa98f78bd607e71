"""`storage`, `ingest`, sweeps, replays and baselines on real Slurm with real fio."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.support.cluster import BIN, wait_until

pytestmark = pytest.mark.slurm
SMALL = ("--checks=storage", "--size=4", "--threads=1", "--duration=0.3")
# fio's own rate limit makes the figures independent of this machine's disk.
STEADY = '[storage]\nworkloads = ["1m", "4k"]\nfio_options = ["rate_iops=100"]\ndepth = 1\n'


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="gpucheck a:b$jobnum ") as folder:
        (Path(folder) / "precious").write_text("data")
        yield folder
        assert [file.name for file in Path(folder).iterdir()] == ["precious"]


@pytest.mark.alone
@pytest.mark.slow
def test_a_sweep_gives_a_table_a_plot_and_a_baseline_that_a_replay_is_held_to(make_cluster, scan, path):
    cluster = make_cluster(nodes=4, hardware=None, config=STEADY)
    first = cluster.folder / "first"
    done = cluster.gpucheck(
        "scan", "--nodes=n[1-4]", *SMALL, f"--path={path}", "--sweep", f"--results={first}"
    )
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("storage.total_read_4k")]
    assert done.returncode == 0 and [row[2] for row in rows] == ["1", "2", "3", "4"], done.stdout
    assert (first / "scaling.png").exists()
    baseline = yaml.safe_load((first / "baseline.yaml").read_text())
    (rates := cluster.folder / "rates.yaml").write_text(yaml.safe_dump(baseline))
    cluster.configure("")
    again = scan(cluster, f"--replay={first}", f"--baseline={rates}", "--tolerance=50")
    assert again["status"] == "pass" and again["results"] != str(first), again["text"]
    for figure in (f for figures in baseline["profiles"]["any"].values() for f in figures.values()):
        figure["value"] *= 10
    rates.write_text(yaml.safe_dump(baseline))
    missed = cluster.gpucheck("baseline", "compare", again["results"], rates, "--tolerance=50")
    assert missed.returncode == 2 and "EXPECTED  MEASURED" in missed.stdout
    assert cluster.gpucheck("baseline", "save", again["results"], rates).returncode == 0
    assert cluster.gpucheck("baseline", "compare", again["results"], rates).returncode == 0


@pytest.mark.slow
def test_totals_are_fios_own_and_every_workload_runs(make_cluster, scan, path):
    cluster = make_cluster(nodes=2, hardware=None, config="[storage]\nslow_percent = 99\n")
    results = scan(cluster, "--nodes=n[1-2]", *SMALL, f"--path={path}")
    totals = {total["name"]: total["value"] for total in results["totals"]}
    for name, key, scale in (
        ("read_1m", "bw_bytes", 1e9),
        ("write_125k", "bw_bytes", 1e9),
        ("read_4k", "iops", 1),
    ):
        raw = [json.loads(file.read_text()) for file in Path(results["results"]).glob(f"raw/*-{name}.json")]
        own = sum(each["jobs"][0][name.partition("_")[0]][key] for each in raw) / scale
        assert len(raw) == 2 and totals[f"total_{name}"] == pytest.approx(own, rel=1e-12)
    assert min(totals[f"total_file_{what}"] for what in ("creation", "stat", "removal")) > 0
    assert "read_4k_latency_p99" in {m["name"] for m in results["nodes"][0]["measurements"]}


@pytest.mark.alone
def test_a_slow_client_is_the_only_one_named(make_cluster, scan, path):
    cluster = make_cluster(nodes=4, hardware=None, config=STEADY)
    fio = f'[ "$SLURMD_NODENAME" = n3 ] && set -- "$@" --rate_iops=10\nexec {shutil.which("fio")} "$@"'
    results = scan(
        cluster, "--nodes=n[1-4]", *SMALL, f"--path={path}", "--drain", env=cluster.programs(fio=fio)
    )
    assert results["by_status"] == {"pass": ["n1", "n2", "n4"], "fail": ["n3"]} and results["drained"] == [
        "n3"
    ]


def test_a_slow_file_system_drains_nobody(make_cluster, scan, path, tmp_path):
    (bobber := tmp_path / "bobber.yaml").write_text("systems:\n  2:\n    iops: {read: 9000000, write: 0}\n")
    cluster = make_cluster(nodes=2, hardware=None, config=f'{STEADY}[baseline]\nfile = "{bobber}"\n')
    results = scan(cluster, "--nodes=n[1-2]", *SMALL, f"--path={path}", "--drain")
    assert results["status"] == "fail" and "expected 9e+06" in results["text"] and not results["drained"]


@pytest.mark.slow
def test_bad_ground_is_named_and_left_clean(make_cluster, scan, path):
    cluster = make_cluster(nodes=2, hardware=None, config=STEADY)
    (place := cluster.folder / "disk").mkdir()

    def attempt(*options, mount=None, **more):
        for node in cluster.names if mount else ():
            cluster.control("node", node, "mount", "-t", "tmpfs", "-o", mount, "none", place)
        results = scan(cluster, "--nodes=n[1-2]", *SMALL, "--no-direct", f"--path={place}", *options, **more)
        assert not cluster.control("node", "n1", "ls", "-A", place).stdout
        return results["status"], results["text"]

    status, text = attempt(mount="size=64m")
    assert status == "warn" and "is not shared" in text and "page cache served the reads" in text
    for mount, words in (("size=1m", "not enough space"), ("ro", "Read-only file system")):
        status, text = attempt(mount=mount)
        assert status == "unknown" and words in text
    assert "No such file or directory" in attempt("--path=/no/such/place")[1]
    caching = cluster.programs(fio=f'exec {shutil.which("fio")} "$@" --invalidate=0')
    assert "page cache served" not in attempt(f"--path={path}")[1]
    assert "page cache served most reads" in attempt(f"--path={path}", env=caching)[1]
    old = f'[ "$1" = --enghelp ] && echo libaio filecreate && exit\nexec {shutil.which("fio")} "$@"'
    (cluster.folder / "bin/fio").write_text(f"#!/bin/sh\n{old}\n")
    cluster.configure('[storage]\nworkloads = ["metadata"]\nslow_percent = 99\n')
    status, text = attempt(f"--path={path}", env=caching)
    assert status == "pass" and "too old to measure file_stat and file_removal" in text
    assert "fio was not found" in attempt(env={"PATH": str(hiding_fio(cluster))})[1]
    (bad := cluster.folder / "bad.yaml").write_text("systems: [1, 2")
    assert "bad.yaml" in attempt(f"--baseline={bad}")[1]


def hiding_fio(cluster):
    (folder := cluster.folder / "without-fio").mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name != "fio":
            (folder / program.name).symlink_to(program)
    return folder


def test_scancel_leaves_no_file(make_cluster, path):
    cluster = make_cluster(nodes=2, hardware=None, config=STEADY)
    command = (BIN / "gpucheck", "scan", "--nodes=n[1-2]", *SMALL, "--duration=100", f"--path={path}")
    running = cluster.start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    wait_until(lambda: len(list(Path(path).glob("*/*/data.0"))) == 2, "fio's files")
    cluster.run("scancel", "--name=gpucheck-scan")
    assert "cancelled" in running.communicate(timeout=40)[0] and running.returncode == 3


@pytest.mark.slow
def test_ingest_reads_both_formats_and_says_how(make_cluster, scan, path):
    small = '[ingest]\nimages = 6\nbatch_small = 2\nbatch_large = 1\nworkers = 1\nloader = "torch"\n'
    cluster = make_cluster(nodes=2, hardware=None, config=small + "[storage]\nslow_percent = 99\n")
    results = scan(cluster, "--nodes=n[1-2]", "--checks=ingest", "--duration=0.3", f"--path={path}")
    assert results["status"] == "pass" and "a PyTorch loader (on CPUs" in results["text"], results["text"]
    totals = {total["name"]: total["value"] for total in results["totals"]}
    assert totals["total_tfrecord_800x600"] > totals["total_jpeg_3840x2160"] > 0
    assert totals["total_jpeg_800x600_bytes"] > 0
