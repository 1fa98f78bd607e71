"""`--config` and `validate`."""

import json


def modes(done):
    return {entry["mode"] for entry in json.loads(done.stdout)["checks"] if entry["name"] == "xid"}


def test_the_option_goes_before_or_after_the_command_and_observe_shows_on_each_check(node, tmp_path):
    (other := tmp_path / "other.toml").write_text('mode = "observe"\n')
    assert modes(node.gpucheck("checks", "--json")) == {"enforce"}
    assert modes(node.gpucheck("checks", "--json", "--config", other)) == {"observe"}
    assert modes(node.gpucheck("--config", other, "checks", "--json")) == {"observe"}


def test_validate_reads_even_the_tables_that_a_hook_leaves_for_later(node, tmp_path):
    file = tmp_path / "new.toml"
    file.write_text('mode = "observe"\n[profiles.rack1]\nhosts = "n[1-4]"\ngpus = 8\n')
    done = node.gpucheck("validate", file)
    assert (done.returncode, done.stdout) == (0, f"{file} is valid. Mode: observe. Profiles: rack1.\n")
    for text, cause in (
        ('[checks.xidd]\nmode = "off"\n', "xidd"),
        ('[profiles.a]\nhosts = "n[1-"\n', "n[1-"),
    ):
        file.write_text(text)
        done = node.gpucheck("validate", file)
        assert done.returncode == 3 and cause in done.stderr
    assert node.gpucheck("validate", tmp_path / "absent.toml").returncode == 3
