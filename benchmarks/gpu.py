"""`gpucheck deep` on a real GPU, against plain PyTorch in the same run; then each planted fault."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

GPUCHECK = Path(sys.executable).with_name("gpucheck")
FAULTS = {
    "bit-flip": "memory",
    "wrong-product": "compute",
    "bad-sm": "compute",
    "slow": "compute",
    "bad-copy": "bandwidth",
}


def deep(*options):
    began = time.monotonic()
    done = subprocess.run([GPUCHECK, "deep", "--json", *options], stdout=subprocess.PIPE)
    return json.loads(done.stdout), time.monotonic() - began


def recording(reports):
    """A line for each run: the first GPU's measurements, with nothing that identifies the machine."""
    runs = (
        {
            "run": name,
            "model": report["gpus"][0]["model"],
            "results": next(iter(report["raw"]["gpus"].values())),
        }
        for name, report in reports.items()
    )
    return "".join(json.dumps(run) + "\n" for run in runs)


def with_pytorch(seconds):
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
        "bf16": rate(lambda: a @ b, 2 * 8192**3 / 1e12, seconds),
        "host_to_device": rate(lambda: part.copy_(pinned, non_blocking=True), len(part) / 1e9, 0.2),
        "device_to_host": rate(lambda: pinned.copy_(part, non_blocking=True), len(part) / 1e9, 0.2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="healthy runs in a row")
    parser.add_argument("--record", type=Path, help="save each run's measurements, as in tests/deep/recorded")
    arguments, reports = parser.parse_args(), {}

    def keep(name, report, seconds):
        print(f"{name}: {report['status']} in {seconds:.1f} s {report['reason']}", flush=True)
        reports[name] = report
        if arguments.record:
            arguments.record.write_text(recording(reports))

    for run in range(1, arguments.runs + 1):
        keep(f"healthy {run}", *deep())
        if reports[f"healthy {run}"]["status"] not in ("pass", "warn"):
            sys.exit(json.dumps(reports[f"healthy {run}"]["findings"]))
    healthy = list(reports.values())
    for fault, check in FAULTS.items():
        keep(fault, *deep(f"--checks={check}", f"--inject={fault}", "--duration=0.2"))
    seconds = next(iter(healthy[0]["raw"]["gpus"].values()))["compute"]["matmuls"]["bf16"]["seconds"]
    print(healthy[0]["gpus"][0]["model"], f"with {seconds:.1f} s of matmuls")
    for name, theirs in with_pytorch(seconds).items():  # last: its context makes the GPU busy
        ours = median(m["value"] for report in healthy for m in report["measurements"] if m["name"] == name)
        print(f"{name}: {ours:,.1f}, PyTorch {theirs:,.1f}, ratio {ours / theirs:.3f}", flush=True)


if __name__ == "__main__":
    main()
