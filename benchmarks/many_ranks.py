"""`gpucheck job --files` on simulated errors of 16,384 ranks: CPU time and memory."""

import json
import tempfile
from pathlib import Path

from benchmarks.job_log import GPUCHECK, measure
from tests.support.job_output import lost_peer, steps, summary, traceback, watchdog

RANKS, CULPRIT, RANKS_A_NODE = 16_384, 9_001, 8
OTHERS = [rank for rank in range(RANKS) if rank != CULPRIT]


def reports():
    """torchrun's, one for each node."""
    for first in range(0, RANKS, RANKS_A_NODE):
        others = dict.fromkeys(range(first + 1, first + RANKS_A_NODE), -15)
        yield summary(f"n{first // RANKS_A_NODE}", first, 1, others)


OUTPUTS = {
    "lose a peer": lambda: traceback(CULPRIT, "KeyError: 7") + "".join(map(lost_peer, OTHERS)),
    "time out": lambda: watchdog(*OTHERS),
    "time out, with torchrun's reports": lambda: watchdog(*OTHERS) + "".join(reports()),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "job.log")
        for name, text in OUTPUTS.items():
            log.write_text(steps(0) + text())
            answer, seconds, peak = measure([GPUCHECK, "job", "--json", "--files", log])
            assert [each["rank"] for each in json.loads(answer)["culprits"]] == [CULPRIT], answer[:600]
            size = log.stat().st_size / 1e6
            print(f"{RANKS:,} ranks {name} ({size:.0f} MB): {seconds:.1f} s of CPU, {peak / 1e6:.0f} MB")
