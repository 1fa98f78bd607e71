"""A bundle holds no part of a process's name."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpucheck.review.anonymous import without_process_names

START = "NVRM: Xid (PCI:0000:2a:00): 31, pid=7, name="
DRIVERS_TEXTS = [
    "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS",
    "channel 0x00000008",
    "GPU has fallen off the bus.",
    "Timeout after 6s of waiting for RPC response from GPU4 GSP!",
    "A message that this release does not know, with a comma",
]
NAMES = ["python", "run, Alice Wu", "a, Ch 1, Bob", "x, name=y, Eve", r"Zo\xc3\xab, Zo\xc3\xab, Zo", ""]


@pytest.mark.parametrize("text", DRIVERS_TEXTS)
@pytest.mark.parametrize("name", NAMES)
def test_the_name_goes_and_the_drivers_text_stays(name, text):
    assert without_process_names(f"{START}{name}, {text}") == f"{START}(removed), {text}"


@given(st.text("ĀĒ, =", max_size=15), st.sampled_from(["", ", Ok", *(f", {text}" for text in DRIVERS_TEXTS)]))
def test_no_letter_of_any_name_is_left(name, rest):
    assert not set("ĀĒ") & set(without_process_names(START + name + rest))


def test_a_name_longer_than_linux_allows_goes_too():
    line = without_process_names(f"{START}a-long-training-run, Alice Wu, GPU has fallen off the bus.")
    assert line == f"{START}(removed), GPU has fallen off the bus."


@pytest.mark.parametrize(
    "line",
    [
        "watchdog: BUG: soft lockup - CPU#3 stuck for 67s! [{}:4711]",
        "MCE: Killing {}:4711 due to hardware memory corruption fault at 7f3a00",
        "Memory failure: 0x1a2b: Sending SIGBUS to {}:4711 due to hardware memory corruption",
    ],
)
def test_the_kernels_own_messages_lose_the_name_too(line):
    assert without_process_names(line.format("a:1] Alice")) == line.format("(removed)")
