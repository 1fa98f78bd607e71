"""The shipped scripts pass on a verdict, and nothing else."""

import subprocess
from pathlib import Path

import pytest

HOOKS = Path(__file__).parents[2] / "hooks"
BROKEN = {
    "no interpreter": "#!/nowhere/python\n",
    "a traceback": "#!/bin/sh\necho 'ModuleNotFoundError: slurm_gpucheck' >&2; exit 1\n",
    "Python's own exit 2": '#!/bin/sh\necho "python: can\'t open file" >&2; exit 2\n',
    "a crash": "#!/bin/sh\nkill -SEGV $$\n",
    "a crash after a line": "#!/bin/sh\necho 'gpucheck: rma GPU1'; exit 1\n",
    "missing": None,
}


def run(name, folder, program):
    if program:
        (folder / "gpucheck-hook").write_text(program)
        (folder / "gpucheck-hook").chmod(0o755)
    env = {"PATH": f"{folder}:/usr/bin:/bin"}
    return subprocess.run([HOOKS / name], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["prolog", "epilog", "healthcheck"])
@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_installation_is_logged_and_drains_nothing(name, fault, tmp_path):
    done = run(name, tmp_path, BROKEN[fault])
    assert done.returncode == 0
    assert f"{name} did not check this node" in done.stderr


@pytest.mark.parametrize(
    ("name", "phase"), [("prolog", "prolog"), ("epilog", "epilog"), ("healthcheck", "periodic")]
)
def test_each_script_runs_its_phase(name, phase, tmp_path):
    done = run(name, tmp_path, '#!/bin/sh\necho "$@"\n')
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{phase}\n", "")


def test_a_verdict_fails_the_prolog_and_reaches_slurmds_log_as_text(tmp_path):
    verdict = r"gpucheck: reset $(reboot) `x` %s \n *"
    done = run("prolog", tmp_path, f"#!/bin/sh\necho warning >&2\ncat <<'END'\n{verdict}\nEND\nexit 2\n")
    assert (done.returncode, done.stdout) == (2, f"warning\n{verdict}\n")


@pytest.mark.parametrize(
    ("line", "code"),
    [("drained: gpucheck: rma GPU1", 2), ("warn: GPU1 is held by ': drained: ' [leftover-process]", 0)],
)
def test_a_prolog_that_is_killed_after_its_drain_still_stops_the_job(tmp_path, line, code):
    program = f'#!/bin/sh\necho "gpucheck: n1 prolog of job 7: {line}"\nkill -KILL $$\n'
    assert run("prolog", tmp_path, program).returncode == code
