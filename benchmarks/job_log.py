"""`gpucheck job --files` on a log of 1 GB, against `grep -c` with the same patterns: CPU time and memory."""

import os
import random
import re
import sys
import tempfile
import time
from pathlib import Path

import psutil

from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs.ended.log_reader import sought_patterns
from slurm_gpucheck.jobs.ended.signatures import Signatures

SIZE = int(float(sys.argv[1]) * 1e9) if sys.argv[1:] else 10**9
GPUCHECK = Path(sys.executable).with_name("gpucheck")
FAILURE = b"[rank77]: torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered\n"


def training(number, pick):
    rank = pick.randrange(512)
    return pick.choice(
        [
            f"[rank{rank}]: step {number} | loss {pick.random():.4f} | lr 3.0e-04 | {pick.random():.1f} ms\n",
            f"n{rank // 8}:4242:4301 [{rank % 8}] NCCL INFO AllReduce: opCount {number:x} count 65536\n",
            f"2026-01-05 10:00:00 INFO loader: rank {rank} opened /data/shard-{number:06}.tar\n",
            f" 41%|████      | {number}/900000 [1:02:03<4:05:06, 1.01it/s]\r",
        ]
    )


def warnings(number, pick):
    """Every line matches a signature."""
    return f"[rank{pick.randrange(512)}]: OSError: [Errno 5] Input/output error: shard {number}, retrying\n"


def write_log(path, line):
    pick = random.Random(1)
    block = "".join(line(number, pick) for number in range(200_000)).encode()
    with path.open("wb") as file:
        while file.tell() < SIZE:
            file.write(block)
        file.write(FAILURE)


def for_grep(pattern):
    """The pattern in POSIX's syntax, which grep matches with an automaton as RE2 does."""
    pattern = pattern.replace("(?i)", "")  # grep has no flag for a part of a pattern, so it gets less to do
    pattern = re.sub(r"\(\?(P<\w+>|i?:)", "(", pattern).replace(".*?", ".*").replace(r"\x1b", "\x1b")

    def bracket(found):
        inside = found[2].replace(r"\d", "0-9").replace(r"\w", "a-zA-Z0-9_").replace(r"\[", "[")
        closing = "]" if r"\]" in inside else ""
        return "[" + found[1] + closing + inside.replace(r"\]", "") + "]"

    return re.sub(r"(?<!\\)\[(\^?)((?:\\.|[^\]\\])+)\]", bracket, pattern).replace(r"\d", "[0-9]")


def measure(command):
    """The output, the CPU seconds, and the peak of the process's and its children's memory together."""
    with tempfile.TemporaryFile() as output:
        before = os.times()
        process = psutil.Popen(command, stdout=output, env=os.environ | {"LC_ALL": "C"})
        peak = 0
        while process.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.02)
        after = os.times()
        output.seek(0)
        seconds = after.children_user + after.children_system - before.children_user - before.children_system
        return output.read().decode(), seconds, peak


def main():
    with tempfile.TemporaryDirectory() as folder:
        log, patterns = Path(folder, "job.log"), Path(folder, "patterns")
        patterns.write_text("\n".join(map(for_grep, sought_patterns(Signatures(Config())).values())))
        for kind in (training, warnings):
            write_log(log, kind)
            count, grep_seconds, _ = measure(["grep", "-a", "-c", "-E", "-f", patterns, log])
            answer, seconds, peak = measure([GPUCHECK, "job", "--files", log])
            assert int(count) and "Cause: gpu" in answer and "rank 77" in answer, answer
            print(
                f"{kind.__name__}, {log.stat().st_size / 1e9:.2f} GB, {int(count):,} lines match: "
                f"{seconds:.1f} s of CPU, {seconds / grep_seconds:.2f} times grep's {grep_seconds:.1f} s; "
                f"{peak / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main()
