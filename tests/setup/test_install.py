import os
import shutil
import subprocess

import pytest

from slurm_gpucheck.setup.conf_lines import merged_lines
from slurm_gpucheck.setup.layout import shipped
from slurm_gpucheck.slurm.site_config import SiteConfig
from tests.support.cluster import BIN

EXAMPLE = (shipped("etc") / "slurm.conf.example").read_text()


@pytest.fixture
def etc(tmp_path):
    return tmp_path / "prefix/etc/slurm-gpucheck"


def test_every_file_lies_below_the_prefix_and_names_no_default_path(install, tmp_path, etc):
    result = install()
    assert f"Prolog={etc}/hooks/prolog" in result["slurm_conf"]
    written = [file["path"] for file in result["files"] if file["outcome"] == "wrote"]
    assert written and all(path.startswith(f"{tmp_path}/prefix/") for path in written)
    unit = (tmp_path / "prefix/etc/systemd/system/gpucheck-sweeper.service").read_text()
    assert f"\nExecStart={BIN}/gpucheck sweep\n" in unit
    assert f"\nEnvironment=GPUCHECK_CONFIG={etc}/config.toml\n" in unit
    assert f'\nReadWritePaths="{tmp_path}/prefix/var/lib/slurm-gpucheck"\n' in unit


def test_a_new_install_observes_and_an_upgrade_keeps_its_mode(install, etc):
    assert install()["mode"] == "observe"
    (etc / "config.toml").write_text("")
    assert install()["mode"] == "enforce"


def test_a_second_run_keeps_the_config_and_renews_the_hooks(install, etc):
    install()
    (etc / "config.toml").write_text("mode = broken")
    (etc / "hooks/prolog").write_text("old")
    outcomes = {file["path"]: file["outcome"] for file in install()["files"]}
    assert outcomes[f"{etc}/config.toml"] == "kept"
    assert (etc / "config.toml").read_text() == "mode = broken"
    assert f"hook={BIN}/gpucheck-hook" in (etc / "hooks/prolog").read_text()


def test_installed_hooks_find_the_prefix_in_a_bare_environment(install, etc, tmp_path, node):
    install("--state-dir", tmp_path / "local")
    hardware = {
        k: v for k, v in node.environment().items() if k not in ("GPUCHECK_CONFIG", "GPUCHECK_STATE_DIR")
    }
    healthy = subprocess.run([etc / "hooks/prolog"], env=hardware, capture_output=True, text=True)
    assert (healthy.returncode, healthy.stderr) == (0, "")
    assert any((tmp_path / "local").iterdir())
    (etc / "config.toml").write_text("moed = 1")
    broken = subprocess.run([etc / "hooks/prolog"], env=hardware, capture_output=True, text=True)
    assert broken.returncode == 0
    assert f"{etc}/config.toml" in broken.stdout


def test_the_healthcheck_goes_on_to_the_sites_own(install, etc, node):
    install()
    nhc = etc / "healthcheck.d/nhc"
    nhc.write_text('#!/bin/sh\necho "nhc ran on $SLURMD_NODENAME"; exit 1\n')
    nhc.chmod(0o755)
    done = subprocess.run([etc / "hooks/healthcheck"], env=node.environment(), capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "nhc ran on n1")


def test_a_path_that_slurm_would_misread_is_refused_before_any_write(install, tmp_path):
    assert "has a space" in install(prefix=tmp_path / "my prefix")["error"]
    assert not (tmp_path / "my prefix").exists()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(install, tmp_path):
    install()
    unit = tmp_path / "prefix/etc/systemd/system/gpucheck-sweeper.service"
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_bash_completes_commands_from_env_sh(install, etc):
    install()
    press_tab = (
        'COMP_WORDS=(gpucheck doc); COMP_CWORD=1; _gpucheck_completion gpucheck; echo "${COMPREPLY[@]}"'
    )
    env = {"PATH": os.defpath}
    done = subprocess.run(
        ["bash", "-c", f". {etc}/env.sh; {press_tab}"], env=env, capture_output=True, text=True
    )
    assert done.stdout == "doctor\n", done.stderr


def test_the_printed_lines_keep_what_a_site_has():
    site = SiteConfig(
        "Epilog                  = /site/epilog.d/*\n"
        "HealthCheckInterval     = 60 sec\n"
        "HealthCheckProgram      = /usr/sbin/nhc\n"
        "Prolog[0]               = /etc/slurm/prolog.sh\n"
        "PrologFlags             = Alloc,Contain\n"
        "SchedulerParameters     = bf_continue\n"
    )
    ours = "/etc/slurm-gpucheck"
    assert list(merged_lines(EXAMPLE, site)) == [
        f"# Keep Prolog=/etc/slurm/prolog.sh, and add this line near its top: {ours}/hooks/prolog || exit",
        f"# Keep Epilog=/site/epilog.d/*, and run: ln -s {ours}/hooks/epilog /site/epilog.d/zz-gpucheck",
        f"HealthCheckProgram={ours}/hooks/healthcheck"
        f"  # to keep your own, first run: ln -s /usr/sbin/nhc {ours}/healthcheck.d/",
        "HealthCheckInterval=60",
        "PrologFlags=Alloc,Contain,DeferBatch",
        "SchedulerParameters=bf_continue,nohold_on_prolog_fail",
    ]
