"""`make demo`, which starts its own real Slurm on loopback."""

import re
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import BIN


@pytest.mark.slurm
def test_the_demo_drains_tests_and_resumes_and_leaves_nothing_running():
    command = ["make", "--old-file=.venv/.installed", "demo", f"BIN={BIN}"]
    daemons = set()
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True) as demo:
        lines = []
        for line in demo.stdout:
            lines.append(line)
            if line.startswith("$ sbatch") and not daemons:
                daemons = set(psutil.Process(demo.pid).children(recursive=True))
    said = "".join(lines)
    assert demo.returncode == 0, said
    assert re.findall(r"3 nodes: .*", said) == [
        "3 nodes: 1 in service, 1 drained by gpucheck, 1 out by others",
        "3 nodes: 2 in service, 0 drained by gpucheck, 1 out by others",
    ]
    assert re.search(r"COMPLETED +n2 +gpucheck: n1: reset GPU3", said), said
    assert "n1 is in service." in said and "new fans on Monday" in said.rpartition("3 nodes")[2]
    assert re.search(
        r"hung\. Cause: application.*Culprit +rank 2 on n2: sleeps at train\.py", said, re.DOTALL
    )
    assert len(daemons) >= 5 and not psutil.wait_procs(daemons, timeout=10)[1]
