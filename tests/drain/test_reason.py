"""The reason's grammar: users' text reaches none of its fields, and what the release wrote still parses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpucheck.model.reason import Reason

PIECES = [
    "; owes memory",
    "; out since 2030-01-31 08:00",
    " [storage]",
    "[",
    "]",
    " : ",
    ":",
    '"',
    "\n",
    " ",
    "x",
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=80), max_size=6).map("".join)


@given(
    TEXTS,
    st.sampled_from([None, "xid"]),
    st.sampled_from([(), ("memory", "nccl")]),
    st.sampled_from(["", "2030-01-02 03:04"]),
    st.sampled_from(["", " : reboot issued", " : reboot issued : reboot timed out"]),
)
def test_no_text_can_forge_or_hide_a_field(text, check, owes, since, appended):
    reason = Reason("held", text, check, owes, since)
    read = Reason.parse(f"{reason}{appended}")
    assert read._replace(text="") == reason._replace(text="")
    assert str(read) == str(reason) and read.says_the_same_as(reason)


@pytest.mark.parametrize(
    ("written", "owed", "is_retest"),
    [
        ("gpucheck: reset GPU0 hung; out since 2026-01-02 03:04 [memory]", {"memory"}, True),
        ("gpucheck: recheck GPU0 is held by pid 1 '; out since x' (0000:2a:00.0) [x]", {"x"}, False),
        ("gpucheck: reboot n[1-2] is far : away [net] : reboot issued", {"net"}, False),
        ("gpucheck: released (faults still latched) by root [memory]", set(), False),
        ("gpucheck: burn-in 1 of 3 passes of 600 s [burn-in]", set(), False),
        ("gpucheck: testing", set(), False),
    ],
)
def test_reasons_of_the_first_release_parse(written, owed, is_retest):
    reason = Reason.parse(written)
    assert (reason.owed, reason.is_retest) == (owed, is_retest)


def test_a_note_in_brackets_is_no_check():
    assert str(Reason("held", "by root: see [INC-4711]")) == "gpucheck: held by root: see (INC-4711)"
