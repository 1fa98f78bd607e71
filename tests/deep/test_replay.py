"""`replay` on simulated GPUs. The command is a real program, and a shell script stands for a site's job."""

import json
import os
import pwd
import tempfile
import time

import pytest

from slurm_gpucheck.deep.checks.replay.on_node import Outcome
from slurm_gpucheck.deep.checks.replay.vote import Seat, vote

GPU2 = "0000:3a:00.0"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root changes users")


@pytest.fixture
def node(make_node):
    return make_node("a100-pcie")


@pytest.fixture
def open_folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        yield folder


def replay(node, script, settings="", **env):
    """In the script, `on_gpu2` is true on GPU 2."""
    prelude = f'on_gpu2() {{ [ "$CUDA_VISIBLE_DEVICES" = {node.node.nvml["2.uuid"]} ]; }}; '
    command = ["sh", "-c", prelude + script] if isinstance(script, str) else script
    node.configure(f"[deep.checks.replay]\ncommand = {json.dumps(command)}\n{settings}\n")
    report = json.loads(node.gpucheck("deep", "--json", "--checks=replay", **env).stdout)
    (finding,) = report["findings"]
    return finding


def test_like_outputs_pass_and_one_gpu_that_differs_is_named(node):
    finding = replay(node, "echo loss 1.25")
    assert finding["status"] == "pass" and "2 runs on each of 4 GPUs" in finding["message"]
    finding = replay(node, "echo step 1; if on_gpu2; then echo loss 1.26; else echo loss 1.25; fi")
    assert (finding["status"], finding["device"], finding["wrong_result"]) == ("fail", GPU2, True)
    assert finding["evidence"] == ["line 2 is 'loss 1.26', not 'loss 1.25'"]
    assert node.check()["status"] == "pass", "a run by hand drains nothing, not even through the next hook"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "settings", "status", "words"),
    [
        ("date +%N", "", "unknown", "not deterministic"),
        ("echo $CUDA_VISIBLE_DEVICES", "", "unknown", "no majority of 4 GPUs"),
        ("echo no such file >&2; exit 2", "", "unknown", "on every GPU, the command exited with 2: no such"),
        ("echo", "", "unknown", "printed nothing"),
        ("sleep 60", "timeout_seconds = 0.2", "unknown", "did not finish in 0.2 s"),
        (["/no/such/program"], "", "unknown", "could not start"),
        ([], "", "unknown", "no command is named"),
        ("date +%N; echo loss 1", "lines = '^loss'", "pass", "printed the same"),
        ("echo loss 1", "lines = '^step'", "unknown", "no line that `lines` matches"),
        ("echo loss 1", "lines = '('", "unknown", "no regular expression"),
        ("on_gpu2 && exit 1; echo loss 1", "", "fail", "GPU2 differs from 3 other GPUs"),
        ("seq 9999; on_gpu2 && echo 1; true", "", "fail", "GPU2 differs from 3 other GPUs in 4 of 4 runs"),
    ],
)
def test_only_a_deterministic_command_gives_a_verdict(node, script, settings, status, words):
    finding = replay(node, script, settings)
    assert finding["status"] == status and words in finding["message"]


@as_root
def test_it_runs_as_an_ordinary_user_with_no_shell_and_none_of_roots_variables(node, open_folder):
    script = f'echo "$(id -u) $(id -G) [$SECRET] $0" | tee {open_folder}/seen'
    assert replay(node, ["sh", "-c", script, "$(id); *"], SECRET="token")["status"] == "pass"
    nobody = pwd.getpwnam("nobody")
    with open(f"{open_folder}/seen") as seen:
        assert seen.read() == f"{nobody.pw_uid} {nobody.pw_gid} [] $(id); *\n"


@as_root
@pytest.mark.parametrize(("user", "words"), [("root", "never runs as root"), ("no-such-user", "has no user")])
def test_it_never_runs_as_root(node, open_folder, user, words):
    finding = replay(node, f"touch {open_folder}/ran; echo 1", f'user = "{user}"')
    assert finding["status"] == "unknown" and words in finding["message"] and not os.listdir(open_folder)


@pytest.mark.slow
def test_nothing_that_the_command_started_outlives_it(node, open_folder):
    assert replay(node, f"(sleep 1; touch {open_folder}/late) & echo 1")["status"] == "pass"
    time.sleep(1.5)
    assert not os.listdir(open_folder)


def test_a_lone_gpu_proves_nothing(make_node):
    node = make_node("t4")
    node.configure('[deep.checks.replay]\ncommand = ["echo", "1"]\n')
    done = node.gpucheck("deep", "--checks=replay", CUDA_VISIBLE_DEVICES="0")
    assert done.returncode == 3 and "no second GPU" in done.stdout


@pytest.mark.parametrize(
    ("runs", "blamed"),
    [
        ("aaaa aaaa aaaa", []),
        ("aaaa aaaa bbbb", [2]),
        ("aaaa aaaa abac", [2]),
        ("aaaa aaaa aaaa bbbb cccc", [3, 4]),
        ("aaaa aaaa abaa", None),
        ("aaaa aaaa aaaa bbbb aaca", None),
        ("aaaa aaaa aaaa bbbb bbbb", None),
        ("aaaa bbbb", None),
        ("aaaa abac", None),
        ("aaaa aaaa bbbb cccc", None),
        ("abab abab abab", None),
    ],
)
def test_the_vote(runs, blamed):
    """A word for each GPU, and a letter for the output of each run. None stands for no verdict."""
    verdict = vote(
        {
            Seat("n1", f"GPU{number}", "", str(number)): [Outcome(letter, letter) for letter in word]
            for number, word in enumerate(runs.split())
        }
    )
    has_no_verdict = verdict.doubt or verdict.doubt_of_blame
    assert (None if has_no_verdict else [int(seat.uuid) for seat in verdict.odd]) == blamed
