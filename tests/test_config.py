import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpucheck.api.context import load_config
from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import SECTIONS, Config, section_class
from slurm_gpucheck.model.errors import ConfigError, GpucheckError
from slurm_gpucheck.model.reason import Reason, Withheld
from slurm_gpucheck.setup.layout import shipped
from slurm_gpucheck.system.hostlist import expand, fold

SHIPPED = (shipped("etc") / "config.toml").read_text()
EXAMPLES = re.sub(r"(?m)^#(?=\S)", "", SHIPPED)


@pytest.fixture
def loaded(tmp_path):
    def run(text, **how):
        (path := tmp_path / "site.toml").write_text(text, **how)
        config = load_config(path)
        runner = Runner(config)
        sections = {table: vars(config.section(section_class(table))) for table in SECTIONS}
        return config.mode, config.default_profile, list(config.profiles), runner.modes, sections

    return run


def test_the_shipped_file_observes_and_else_holds_the_defaults_and_its_examples_are_valid(loaded):
    assert loaded(SHIPPED) == loaded('mode = "observe"') != loaded(EXAMPLES)


def test_a_file_as_people_save_it_reads_like_a_clean_one(loaded):
    shouted = re.sub(
        r'(?m)^\[.*\]$|^\w+ =|"(observe|enforce|fast|dgx-h100)"', lambda m: m[0].upper(), EXAMPLES
    )
    assert loaded(shouted, encoding="utf-8-sig", newline="\r\n") == loaded(EXAMPLES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mdoe = 1", "'mdoe'; did you mean 'mode'"),
        ('mode = "observer"', "did you mean 'observe'"),
        ('mode = ""', "choose from enforce, observe"),
        ("[sweeper]\nrebot = true", "'sweeper.rebot'; did you mean 'reboot'"),
        ('[sweeper]\nreboot = "no"', "sweeper.reboot must be true or false"),
        ('[sweeper]\nchecks = ["memroy"]', "did you mean 'memory'"),
        ('[sweeper]\nadopt = ["*"]', "every person's drain"),
        ("[gate]\ndebounce = 0", "gate.debounce must be from 1"),
        ("[gate]\nboot_grace_seconds = nan", "must be from"),
        ("[gate]\ndebounce = 1\nDebounce = 2", "set twice"),
        ("[checks.row-remapp]", "did you mean 'row-remap'"),
        ('profile = "dgx-h10"', "did you mean 'dgx-h100'"),
        ('[profiles.a]\nextends = "b"\n[profiles.b]\nextends = "a"', "no profile"),
        ('[xid]\n79 = "explode"', "xid.79 cannot be"),
        ("mode = ", "not valid TOML"),
        pytest.param("#" * 2**21, "limit of 1 MiB", id="huge"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_nearest_valid_one(loaded, text, cause):
    with pytest.raises(ConfigError, match=f"site.toml: .*{cause}"):
        loaded(text)


KEYS = [(table, key) for table in SECTIONS for key in section_class(table).declared()]
SCALARS = st.booleans() | st.integers() | st.floats() | st.text(max_size=5)


@given(st.sampled_from(KEYS), SCALARS | st.lists(SCALARS) | st.dictionaries(st.text(max_size=3), SCALARS))
def test_any_value_is_refused_or_has_its_keys_type(place, value):
    table, key = place
    try:
        section = Config({table: {key: value}}).section(section_class(table))
    except ConfigError as error:
        assert table in str(error)
    else:
        assert type(getattr(section, key)) is type(section.declared()[key].default)


@given(st.text())
def test_any_text_makes_a_one_line_reason_that_keeps_its_action_and_check(text):
    written = str(reason := Reason("rma", text, "xid"))
    for seen in (written, f"{written} : reboot issued"):
        assert seen.isprintable() and Reason.parse(seen)[:3:2] == ("rma", "xid")
    assert Withheld.parse(str(Withheld("observe", reason))).reason == Reason.parse(written)


@given(st.sets(st.from_regex(r"(gpu|r[1-3]-n)[0-9]{1,3}", fullmatch=True), min_size=1))
def test_a_folded_host_list_expands_to_its_hosts(names):
    assert set(expand(fold(names))) == names


@pytest.mark.parametrize("hosts", ["n[1-", "n[1-999999999]", "a[1-999]b[1-999]"])
def test_a_bad_or_huge_host_list_is_refused(hosts):
    with pytest.raises(GpucheckError, match="host list"):
        expand(hosts)
