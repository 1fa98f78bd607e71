"""`configcheck` on real Slurm, with simulated GPUs."""

import json

import pytest

from tests.review.hidden_gpus import hide_gpus_outside_jobs
from tests.review.printed import printed

pytestmark = pytest.mark.slurm


def test_configcheck_names_the_one_node_of_eight_with_another_vbios(make_cluster):
    cluster = make_cluster(nodes=8)
    assert cluster.gpucheck("configcheck", "--save-golden=golden.toml").returncode == 0
    cluster.machines["n6"].change(nvml={"1.vbios": "90.04.38.00.01"})
    cluster.drain("n6", "drained nodes are read too")
    text, found = printed(cluster, "configcheck")
    assert [(n["node"], n["findings"][0]["check"]) for n in found["nodes"] if n["findings"]] == [
        ("n6", "vbios")
    ]
    assert found["status"] == "warn" and "n[1-5,7-8] (7)" in text and "90.04.38.00.01" in text
    golden = json.loads(cluster.gpucheck("configcheck", "-wn[5-6]", "--golden=golden.toml", "--json").stdout)
    assert [node["status"] for node in golden["nodes"]] == ["pass", "fail"], golden["nodes"][0]["findings"]
    assert cluster.gpucheck("configcheck", "-wn[5-6]", "--no-diff").returncode == 0


@pytest.mark.parametrize(("persistence", "compute_mode"), [("On", "default"), ("1", "0")])
def test_configcheck_names_modes_and_takes_their_numbers_too(make_cluster, persistence, compute_mode):
    cluster = make_cluster(nodes=2)
    cluster.machines["n2"].change(nvml={"1.persistence": 0, "1.compute_mode": 3})
    (cluster.folder / "golden.toml").write_text(f"{persistence = }\n{compute_mode = }\n")
    good, odd = printed(cluster, "configcheck", "--golden=golden.toml")[1]["nodes"]
    assert good["status"] == "pass" and good["facts"]["persistence"] == "on"
    assert [finding["message"].lower() for finding in odd["findings"]] == [
        "persistence is off, on, expected on",
        "compute_mode is default, exclusive_process, expected default",
    ]


def test_gpus_that_a_cgroup_hides_are_read_in_a_job(make_cluster):
    cluster = make_cluster(nodes=4)
    cluster.machines["n3"].change(nvml={"1.vbios": "90.04.38.00.01"})
    cluster.drain("n4", "no job can start here")
    hide_gpus_outside_jobs(cluster)
    found = json.loads(cluster.gpucheck("configcheck", "--json").stdout)["nodes"]
    assert [node["status"] for node in found] == ["pass", "pass", "warn", "unknown"], found[0]["reason"]
    assert [finding["check"] for finding in found[2]["findings"]] == ["vbios"]
    assert "only a job can read its GPUs" in found[3]["reason"]
    assert "vbios" not in found[3]["facts"] and found[3]["facts"]["kernel"] == found[0]["facts"]["kernel"]
    assert not cluster.run("squeue", "-h", "--states=pending,running")


def test_a_node_with_another_config_or_mode_is_named(make_cluster):
    pilot = '[nodes.pilot]\nhosts = "n7"\nmode = "observe"\n'
    cluster = make_cluster(nodes=7, config=f"[gate]\ndebounce = 2\n{pilot}")
    usual = cluster.config.read_text()
    own = {"n1": 'mode = "observe"\n' + usual, "n2": usual + '[checks.xid]\nmode = "off"\n', "n3": pilot}
    own["n4"] = "# Only a comment differs.\n" + usual
    for name, text in own.items():
        (cluster.folder / name / "own.toml").write_text(text)
    own_file = f"{cluster.folder}/$SLURMD_NODENAME/own.toml"
    script = cluster.command.read_text()
    cluster.command.write_text(
        script.replace("exec ", f"[ -e {own_file} ] && GPUCHECK_CONFIG={own_file}\nexec ")
    )
    found = json.loads(cluster.gpucheck("configcheck", "--json").stdout)["nodes"]
    assert [node["node"] for node in found if node["facts"]["mode"] == "observe"] == ["n1", "n7"]
    said = {
        node["node"]: [finding["message"] for finding in node["findings"]]
        for node in found
        if node["findings"]
    }
    assert said == {
        "n1": [
            "mode is observe, but enforce on most of its peers",
            "its config differs from its peers' in mode",
        ],
        "n2": ["its config differs from its peers' in checks.xid.mode"],
        "n3": ["its config differs from its peers' in gate.debounce, sweeper.command"],
    }
