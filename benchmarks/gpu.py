"""`gpucheck deep` on a real GPU: its time, its planted faults, a soak's power, and PyTorch's speeds."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

GPUCHECK = Path(sys.executable).with_name("gpucheck")
FAULTS = {
    "bit-flip": "memory",
    "wrong-product": "compute",
    "bad-sm": "compute",
    "slow": "compute",
    "bad-copy": "bandwidth",
}
RECORDED_HEALTHY_RUNS = 5


def deep(*options):
    began = time.monotonic()
    done = subprocess.run([GPUCHECK, "deep", "--json", *options], stdout=subprocess.PIPE)
    return json.loads(done.stdout), time.monotonic() - began


def results_of(report):
    return next(iter(report["raw"]["gpus"].values()))


def seconds_under_load(report):
    """By the GPU's own clock."""
    results = results_of(report)
    memory, compute = results["memory"], results["compute"]
    in_memory = 6 * memory["patterns"] * memory["tested"] / 1e9 / memory["gbytes"]
    tests = [*compute["matmuls"].values(), *compute["units"].values(), results["hbm"], results["host"]]
    return in_memory + sum(test["seconds"] for test in tests)


def recording(reports):
    """A line for each run: the first GPU's measurements, with nothing that identifies the machine."""
    runs = (
        {"run": name, "model": report["gpus"][0]["model"], "results": results_of(report)}
        for name, report in reports.items()
    )
    return "".join(json.dumps(run) + "\n" for run in runs)


def with_pytorch(cold_seconds):
    """A card is faster until it reaches its power limit, so bf16 is timed both from cold and when hot."""
    import torch

    def rate(work, amount, least_seconds):
        work()
        torch.cuda.synchronize()
        began, count = time.perf_counter(), 0
        while time.perf_counter() - began < least_seconds:
            for _ in range(20):
                work()
            torch.cuda.synchronize()
            count += 20
        return amount * count / (time.perf_counter() - began)

    a, b = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    source, target = (torch.ones(2 << 30, dtype=torch.uint8, device="cuda") for _ in range(2))
    pinned, part = torch.ones(512 << 20, dtype=torch.uint8).pin_memory(), target[: 512 << 20]
    return {
        "memory_bandwidth": rate(lambda: target.copy_(source), 2 * len(source) / 1e9, 0.2),
        "bf16": rate(lambda: a @ b, 2 * 8192**3 / 1e12, cold_seconds),
        "bf16 when hot": rate(lambda: a @ b, 2 * 8192**3 / 1e12, 4),
        "host_to_device": rate(lambda: part.copy_(pinned, non_blocking=True), len(part) / 1e9, 0.2),
        "device_to_host": rate(lambda: pinned.copy_(part, non_blocking=True), len(part) / 1e9, 0.2),
    }


def healthy_runs(count):
    """With no config, so that each has a seed of its own."""
    runs = []
    for number in range(1, count + 1):
        report, seconds = deep()
        print(f"healthy {number}: {report['status']} in {seconds:.2f} s {report['reason']}", flush=True)
        if report["status"] != "pass":
            print(json.dumps(report["findings"]))
        runs.append((report, seconds))
    print(f"{sum(report['status'] != 'pass' for report, _ in runs)} of {count} runs raised an alarm")
    print(f"the first run, which compiles the kernels: {runs[0][1]:.2f} s (target 8)")
    if later := runs[1:]:
        times = [seconds for _, seconds in later]
        loaded = median(seconds_under_load(report) / seconds for report, seconds in later)
        print(f"the others: {median(times):.2f} s, at most {max(times):.2f} (target 6)")
        print(f"under load for {loaded:.0%} of that (target 75%)", flush=True)
    return [report for report, _ in runs]


def soak(seconds):
    """The power is read by another program, once the card is warm. Returns the speed of bf16 at its end."""
    query = ["nvidia-smi", "--query-gpu=power.draw,enforced.power.limit", "--format=csv,noheader,nounits"]
    with subprocess.Popen([*query, "--id=0", "--loop-ms=250"], stdout=subprocess.PIPE, text=True) as meter:
        report, _ = deep("--level=full", "--checks=compute", f"--duration={seconds}")
        meter.terminate()
        readings = [[float(value) for value in line.split(",")] for line in meter.stdout]
    shares = [watts / limit for watts, limit in readings]
    print("shares of the power limit, each second:", *(f"{share:.2f}" for share in shares[::4]))
    # The first 4 s start CUDA and heat the card, and the last 6 s time each test by itself.
    steady = shares[4 * 4 : -6 * 4]
    if report["status"] != "pass":
        print(json.dumps(report["findings"]))
    print(
        f"soak: {report['status']}, at {fmean(steady):.1%} of the limit, least {min(steady):.1%} (target 97%)"
    )
    return results_of(report)["compute"]["matmuls"]["bf16"]["tflops"]


def planted_runs(config):
    """The healthy runs here share a seed with the faulty ones, as the GPUs of one node do."""
    config.write_text("[deep.checks.compute]\nseed = 1\n")
    reports = {f"healthy {number + 1}": deep("--duration=1.5")[0] for number in range(RECORDED_HEALTHY_RUNS)}
    for fault, check in FAULTS.items():
        reports[fault], _ = deep(f"--checks={check}", f"--inject={fault}", "--duration=0.2")
        print(f"{fault}: {reports[fault]['status']} {reports[fault]['reason']}", flush=True)
    config.write_text("")
    return reports


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="healthy runs in a row")
    parser.add_argument("--soak", type=float, default=30, help="seconds of the soak, 15 or more")
    parser.add_argument("--record", type=Path, help="plant each fault, and save as in tests/deep/recorded")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "config.toml")).touch()
        os.environ |= {"GPUCHECK_CONFIG": str(config), "GPUCHECK_STATE_DIR": folder}
        healthy = healthy_runs(arguments.runs)
        if arguments.record:
            arguments.record.write_text(recording(planted_runs(config)))
        speeds = {"bf16 when hot": [soak(arguments.soak)]}
    for report in healthy:
        for measurement in report["measurements"]:
            speeds.setdefault(measurement["name"], []).append(measurement["value"])
    seconds = results_of(healthy[-1])["compute"]["matmuls"]["bf16"]["seconds"]
    print(healthy[0]["gpus"][0]["model"], f"with {seconds:.1f} s of bf16 matmuls")
    for name, theirs in with_pytorch(seconds).items():  # last: its context makes the GPU busy
        ours = median(speeds[name])
        print(f"{name}: {ours:,.1f}, PyTorch {theirs:,.1f}, ratio {ours / theirs:.3f}", flush=True)


if __name__ == "__main__":
    main()
