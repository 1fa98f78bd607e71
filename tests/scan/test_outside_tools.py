"""Our side of perftest, nccl-tests, mdtest and dcgmi on real Slurm. The tools themselves are stand-ins."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import tool_output

STAND_IN = Path(tool_output.__file__).with_name("stand_in.py")


def stand_in(program):
    return {program: f'exec {sys.executable} {STAND_IN} {program} "$@"'}


@pytest.mark.slurm
def test_rdma_names_the_slow_rail_of_the_slow_node(make_cluster, scan):
    cluster = make_cluster(nodes=4, hardware="hgx-h100")
    for machine in cluster.machines.values():
        machine.change(remove=["sys/class/infiniband/mlx5_[1-9]?/*", "sys/class/infiniband/mlx5_[1245-9]/*"])
    options = ("--nodes=n[1-4]", "--checks=rdma")
    assert "install perftest" in scan(cluster, *options)["text"]
    env = cluster.programs(**stand_in("ib_write_bw"))
    results = scan(cluster, *options, env=env | {"STAND_IN_SLOW": "n2/mlx5_3"})
    assert results["by_status"] == {"pass": ["n1", "n3", "n4"], "fail": ["n2"]}, results["text"]
    assert "mlx5_3" in results["nodes"][1]["reason"]


@pytest.mark.slurm
@pytest.mark.slow
def test_nccl_tests_run_where_they_are_installed_and_must_use_every_rank(make_cluster, scan):
    cluster = make_cluster(nodes=4, config='[slurm]\nmpi = "none"\n')
    env, options = cluster.programs(**stand_in("all_reduce_perf")), ("--nodes=n[1-4]", "--checks=nccl")
    results = scan(cluster, *options, env=env | {"STAND_IN_SLOW": "n3"})
    assert results["by_status"] == {"pass": ["n1", "n2", "n4"], "fail": ["n3"]}, results["text"]
    assert "180 GB/s across n[1-2,4], 6 ranks (nccl-tests)" in results["text"]
    short = scan(cluster, *options, env=env | {"STAND_IN_RANKS": "2"})
    assert short["status"] == "unknown" and "not 4 on 2" in short["text"]


@pytest.mark.slurm
def test_mdtest_gives_the_metadata_rates_where_it_is_installed(make_cluster, scan):
    cluster = make_cluster(
        hardware=None, config='[storage]\nworkloads = ["metadata"]\nmetadata_threads = 3\n'
    )
    options = ("--nodes=n[1-2]", "--checks=storage", f"--path={cluster.folder}")
    results = scan(cluster, *options, env=cluster.programs(**stand_in("mdtest")))
    assert {total["value"] for total in results["totals"]} == {6000}, results["text"]


def test_dcgm_is_laid_on_its_gpu_and_skipped_under_mig(make_node, tmp_path):
    node = make_node("a100-pcie")
    listing = "".join(
        f"| {n} | Name: A100 |\n| | Device UUID: {node.node.nvml[f'{n}.uuid']} |\n" for n in range(4)
    )
    (tmp_path / "dcgmi").write_text(
        f"#!/bin/sh\n[ $1 = discovery ] && echo '{listing}' && exit\n"
        f"echo '{tool_output.dcgm(4, 'Fail', 2)}'\nexit 226\n"
    )
    (tmp_path / "dcgmi").chmod(0o755)

    def findings():
        return json.loads(node.gpucheck("deep", "--json", "-c", "dcgm", PATH=f"{tmp_path}:/bin").stdout)[
            "findings"
        ]

    assert [f["device"] for f in findings() if f["status"] == "fail"] == ["0000:2a:00.0"]
    node.change(nvml={"*.mig": 1})
    assert {f["status"] for f in findings()} == {"skip"}
