"""`gpucheck deep` from end to end on simulated GPUs: our real kernels, workers and judges."""

import json
import os
import signal
import subprocess

import pytest

from tests.support.cluster import BIN, wait_until

GPU1, GPU2 = "0000:2a:00.0", "0000:3a:00.0"


@pytest.fixture
def node(make_node):
    return make_node("a100-pcie")


@pytest.fixture
def deep(node, simulated_cuda, tmp_path):
    def run(*options, trouble=None):
        env = simulated_cuda | ({"SIMULATED_CUDA_TROUBLE": trouble} if trouble else {})
        env["SIMULATED_CUDA_LOCKS"] = str(tmp_path)
        done = node.gpucheck("deep", "--json", "--duration=0.1", *options, **env)
        report = json.loads(done.stdout)
        assert done.returncode == ("pass", "warn", "fail", "unknown").index(report["status"]), done.stderr
        return report

    return run


def failures(report):
    return [finding for finding in report["findings"] if finding["status"] == "fail"]


def test_a_healthy_node_passes_with_proof_from_every_gpu(deep):
    report = deep()
    assert [(f["check"], f["status"]) for f in report["findings"]] == [
        (check, "pass") for check in ("fast", "memory", "compute", "bandwidth")
    ]
    for name in ("memory_coverage", "bf16", "fp64", "hbm", "host_to_device", "peer_copy"):
        assert len({m["device"] for m in report["measurements"] if m["name"] == name}) == 4
    assert len(report["raw"]["pairs"]) == 12


def test_the_table_has_a_row_for_each_gpu(node, simulated_cuda):
    lines = node.gpucheck("deep", "--checks=memory", **simulated_cuda).stdout.splitlines()
    assert [line.split()[:3] for line in lines[3:5]] == [["1", GPU1, "pass"], ["2", GPU2, "pass"]]


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("bit-flip", "memory", "1 bad word, the first at offset 0x300000"),
        ("wrong-product", "compute", "wrong bf16 product"),
        ("bad-sm", "compute", "in unit fp32 of SM 2"),
        ("bad-copy", "bandwidth", "to the host and back"),
        ("slow", "compute", "is slow: bf16"),
        ("slow", "bandwidth", "is slow: hbm"),
    ],
)
def test_a_planted_fault_is_laid_on_its_gpu_alone(deep, fault, check, words):
    found = failures(deep(f"--checks={check}", f"--inject={fault}:2"))
    assert {(finding["check"], finding["device"]) for finding in found} == {(check, GPU2)}
    assert words in found[0]["message"]


def test_a_fault_that_could_not_show_is_refused(deep):
    assert "needs the check memory" in deep("--checks=compute", "--inject=bit-flip")["error"]


@pytest.mark.parametrize("trouble", ["malloc 46", "march hang", "march crash", "march 214"])
def test_trouble_on_one_gpu_costs_only_its_result(deep, node, trouble):
    node.config.write_text("[deep]\nsilence_seconds = 6\n")
    report = deep("--checks=memory", trouble=f"{node.node.nvml['1.uuid']} {trouble}")
    assert [finding["device"] for finding in failures(report)] == [GPU1]
    assert len([m for m in report["measurements"] if m["name"] == "memory_tested"]) == 3


def test_cuda_that_works_on_no_gpu_is_unknown_with_the_fix(deep):
    report = deep("--checks=memory", trouble="all malloc 35")
    assert (
        report["status"] == "unknown" and "slurm-gpucheck[cuda13,torch]" in report["findings"][0]["message"]
    )


def test_in_exclusive_process_mode_a_gpu_that_another_holds_is_not_blamed(deep, node):
    node.change(nvml={"*.compute_mode": 3})
    assert deep("--checks=bandwidth")["status"] == "pass"
    report = deep("--checks=memory", trouble=f"{node.node.nvml['1.uuid']} malloc 46")
    assert report["status"] == "unknown" and "GPU1 is in exclusive-process mode" in report["reason"]


def test_a_miss_of_the_baseline_names_the_check_that_measured_it(deep, node, tmp_path):
    figure = "{any: {1: {bandwidth.hbm: {value: 90000, unit: GB/s}}}}"
    (tmp_path / "site.yaml").write_text(f"schema: 1\nprofiles: {figure}\n")
    node.configure(f'[baseline]\nfile = "{tmp_path}/site.yaml"\n')
    assert deep("--checks=bandwidth", "--gpus=1")["reason"].endswith("[bandwidth]")


def test_a_busy_gpu_is_refused_and_the_suite_is_no_pass(deep, node):
    node.start_process(1, 4321, "python")
    report = deep("--checks=memory")
    assert report["status"] == "unknown" and "GPU1 is busy" in report["reason"]
    assert GPU1 not in {m["device"] for m in report["measurements"]}


def test_full_has_more_patterns_and_a_hold(deep):
    raw = deep("--checks=memory", "--level=full", "--gpus=1")["raw"]["gpus"]
    assert list(raw) == [GPU1] and raw[GPU1]["memory"]["patterns"] > 70 and raw[GPU1]["memory"]["held"] > 0


def test_a_node_with_no_gpu_proves_nothing_by_gpu_checks(make_node):
    done = make_node("cpu").gpucheck("deep", "--checks=memory,compute")
    assert done.returncode == 3 and "this node has no GPU" in done.stdout


def workers_of(parent):
    return subprocess.run(
        ["pgrep", "-P", str(parent.pid), "-f", "gpu.worker"], capture_output=True, text=True
    ).stdout.split()


def start(node, simulated_cuda, seconds):
    command = [BIN / "gpucheck", "deep", "--json", "--checks=compute", f"--duration={seconds}"]
    parent = subprocess.Popen(
        command, env=os.environ | node.environment() | simulated_cuda, stdout=subprocess.PIPE
    )
    wait_until(lambda: len(workers_of(parent)) == 4, "the workers")
    return parent


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupt_leaves_no_worker(node, simulated_cuda, number):
    parent = start(node, simulated_cuda, 200)
    workers = workers_of(parent)
    parent.send_signal(number)
    parent.communicate()

    def alive(pid):
        return os.path.exists(f"/proc/{pid}/exe") and os.path.exists(os.path.realpath(f"/proc/{pid}/exe"))

    wait_until(lambda: not any(map(alive, workers)), "the workers to end", 10)


def test_errors_that_arise_only_under_load_are_findings(node, simulated_cuda):
    parent = start(node, simulated_cuda, 2)
    node.change(nvml={"1.ecc_cor_volatile": 500})
    node.log(f"NVRM: Xid (PCI:{GPU2[:-2]}): 48, pid=1, an uncorrectable double bit error")
    found = failures(json.loads(parent.communicate()[0]))
    assert {finding["device"] for finding in found} == {GPU1, GPU2}
    assert all("under load" in finding["message"] for finding in found)


@pytest.mark.parametrize(("gpus", "early_starts"), [("1", 1), ("1,2", 0)])
def test_only_a_lone_worker_starts_cudas_driver_before_its_first_test(
    node, simulated_cuda, tmp_path, gpus, early_starts
):
    (starts := tmp_path / "starts").touch()
    driver = f'int cuInit(int flags) {{ return system("echo start >>{starts}"); }}'
    command = ["cc", "-include", "stdlib.h", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=driver, text=True, check=True)
    libraries = f"{tmp_path}:{node.environment()['LD_LIBRARY_PATH']}"
    options = ("--checks=memory", f"--gpus={gpus}")
    assert node.gpucheck("deep", *options, LD_LIBRARY_PATH=libraries, **simulated_cuda).returncode == 0
    assert len(starts.read_text().split()) == early_starts
