"""`gpucheck job` from outside: on files, on real torchrun over Gloo, and on ended jobs of a real Slurm."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from slurm_gpucheck import api
from slurm_gpucheck.cli.job_output import print_diagnosis
from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, RankFigures, RankGroup, State
from tests.support.cluster import BIN, wait_until
from tests.support.job_output import steps, summary, traceback, verdict
from tests.support.ordinary_user import share_python
from tests.support.planted import PlantedJob


def gpucheck(*arguments):
    return subprocess.run([BIN / "gpucheck", "job", *map(str, arguments)], capture_output=True, text=True)


def test_files_give_json_an_exit_code_and_a_page_in_which_text_stays_text(tmp_path):
    (log := tmp_path / "job.log").write_text(
        traceback(3, "KeyError: <script>\x1b]0;x\x07") + summary("n2", 3, 1)
    )
    done = gpucheck("--files", log, "--json", "--html", tmp_path / "job.html")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["schema"], answer["state"], answer["cause"]) == (
        2,
        1,
        "failed",
        "application",
    )
    assert answer["culprits"][0].items() >= {"rank": 3, "node": "n2", "device": None}.items()
    page = (tmp_path / "job.html").read_text()
    assert (
        "&lt;script&gt;" in page and "<script" not in page and re.search(r'blamed" title="rank 3, n2', page)
    )
    assert "\x1b" not in gpucheck("--files", log).stdout

    log.write_text(steps(1) + "Training complete\n")
    assert gpucheck("--files", log).returncode == 0
    absent = gpucheck("--files", log, tmp_path / "absent")
    assert absent.returncode == 3 and "No such file" in " ".join(absent.stdout.split())


def test_a_path_in_place_of_a_job_id_is_refused():
    done = gpucheck("job.log")
    assert done.returncode == 3 and "is not a job id" in done.stderr


def test_the_largest_answer_fits_a_screen_of_80_columns(capsys):
    words, ranks = "a long line " * 40, range(0, 16384, 3)
    print_diagnosis(
        Diagnosis(
            State.HUNG,
            Cause.GPU,
            Confidence.LOW,
            words,
            culprits=tuple(Culprit(rank, f"n{rank}", "GPU 1", f"{rank} {words}") for rank in ranks),
            advice=(words,) * 9,
            evidence=("x" * 500,) * 9,
            groups=tuple(RankGroup((rank, rank + 2), words, (f"n{rank}",)) for rank in ranks),
            ranks=tuple(map(RankFigures, ranks)),
            unread=(words,) * 9,
        )
    )
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 80


GLOO_JOB = """
import os, sys, time, torch, torch.distributed as dist
fault, folder = sys.argv[1:]
dist.init_process_group("gloo")
rank = dist.get_rank()
for step in range(3):
    dist.all_reduce(torch.zeros(4))
if rank == 1 and fault == "raise":
    {}["labels"]
if rank == 1 and fault == "kill":
    os.kill(os.getpid(), 9)
if rank != 1:
    work = dist.all_reduce(torch.zeros(4), async_op=True)
    if fault != "sleep":
        work.wait()
time.sleep(1)
with open(f"{folder}/trace_{rank}", "wb") as file:
    file.write(torch._C._distributed_c10d._dump_fr_trace())
while sum(name.startswith("trace_") for name in os.listdir(folder)) < 3:
    time.sleep(0.1)
os._exit(0)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "state"), [("raise", "failed"), ("kill", "failed"), ("sleep", "hung")])
def test_real_torchrun_over_gloo(fault, state, tmp_path):
    """For the sleeping rank, the evidence is PyTorch's own dumps."""
    if fault == "sleep" and not hasattr(pytest.importorskip("torch")._C._distributed_c10d, "_dump_fr_trace"):
        pytest.skip("this PyTorch has no flight recorder for Gloo")
    (tmp_path / "job.py").write_text(GLOO_JOB)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3", "--master-addr=127.0.0.1"]
    with (tmp_path / "output.txt").open("w") as output:
        subprocess.run(
            [*launch, "--master-port=29713", tmp_path / "job.py", fault, tmp_path],
            env={"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "100"},
            stdout=output,
            stderr=output,
        )
    paths = sorted(tmp_path.glob("trace_*")) if fault == "sleep" else [tmp_path]
    assert verdict(api.job_files(paths)) == (state, "application", [1]), (tmp_path / "output.txt").read_text()


def ended_job(cluster, script, *options):
    folder = cluster.folder / "jobs"
    folder.mkdir(exist_ok=True)
    folder.chmod(0o777)
    job = cluster.submit("--nodes=2", f"--chdir={folder}", "--output=slurm-%j.out", *options, script=script)
    wait_until(lambda: cluster.job(job) not in ("PENDING", "RUNNING", "COMPLETING"), "the job's end")
    return job


def answer(cluster, *arguments, user="exec"):
    done = cluster.control(user, BIN / "gpucheck", *arguments, "--json", check=False)
    assert done.stdout.startswith("{"), done.stderr
    return json.loads(done.stdout)


def blamed(found):
    return found["state"], found["cause"], [(each["rank"], each["node"]) for each in found["culprits"]]


XID_79 = "NVRM: Xid (PCI:0000:00:04): 79, pid=0, GPU has fallen off the bus."
KILL_RANK_1 = "srun --ntasks=2 sh -c '[ $SLURM_PROCID = 0 ] || kill -9 $$'"


@pytest.mark.slurm
def test_ended_jobs_of_a_real_slurm(make_cluster):
    cluster = make_cluster()
    share_python(cluster)
    assert blamed(answer(cluster, "job", ended_job(cluster, "srun true"))) == ("healthy", "none", [])

    job = ended_job(cluster, KILL_RANK_1)
    found = answer(cluster, "job", job)
    assert blamed(found) == ("failed", "application", [(1, "n2")])
    assert blamed(answer(cluster, "job", job, user="user")) == blamed(found)
    why = answer(cluster, "why", "--job", job)
    assert (why["diagnosis"], why["hardware"]) == (found, False)

    secret = cluster.folder / "secret"
    secret.write_text("KeyError: 'hunter2'\n")
    secret.chmod(0o600)
    found = answer(cluster, "job", ended_job(cluster, f"ln -sf {secret} slurm-$SLURM_JOB_ID.out; exit 1"))
    assert "hunter2" not in str(found) and "Permission denied" in found["unread"][0]

    gate = cluster.folder / "gate"
    script = f"until [ -e {gate} ]; do sleep 0.1; done; exit 1"
    job = cluster.submit("--nodes=2", "--gres=gpu:1", script=script)
    wait_until(lambda: cluster.job(job) == "RUNNING", "the job's start")
    cluster.machines["n2"].log(XID_79)
    gate.touch()
    cluster.wait_for_epilogs()
    assert blamed(answer(cluster, "job", job)) == ("failed", "gpu", [(None, "n2")])


@pytest.mark.slow
@pytest.mark.slurm
def test_a_job_that_only_accounting_remembers(make_cluster):
    if not shutil.which("slurmdbd"):
        pytest.skip("needs slurmdbd and MariaDB: make test-slurmdbd")
    cluster = make_cluster(hooks=False, MC_ACCOUNTING=1, MC_EXTRA_CONF="MinJobAge=2")
    job = ended_job(cluster, KILL_RANK_1)
    wait_until(lambda: not cluster.run("squeue", "-h", "--states=all"), "Slurm to forget the job", 150)
    assert blamed(answer(cluster, "job", job)) == ("failed", "application", [(1, "n2")])


@pytest.mark.slow
@pytest.mark.slurm
def test_torchrun_on_two_nodes_where_one_gives_a_victim_as_its_root_cause(make_cluster):
    pytest.importorskip("torch")
    cluster = make_cluster(hooks=False)
    share_python(cluster)
    for fault, rank, cause in [
        ("raise", 3, "application"),
        ("kill", 1, "application"),
        ("sleep", 2, "unknown"),
    ]:
        job = PlantedJob(cluster, "gloo", "torchrun", setup="export WATCHDOG=20")
        job.wait_for_progress()
        job.plant(fault, rank)
        wait_until(lambda: not cluster.run("squeue", "-h"), "the job's end", 120)
        assert blamed(job.diagnose()) == ("failed", cause, [(rank, job.node_of(rank))])
