"""Our patterns against bash's own `[[ ]]`, which is what NHC matches with."""

import itertools
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpucheck.model.patterns import literal, matches, problem_with

GLOBS = [
    "n1", "*1", "n*", "n?", "n[01-10]", "n[!0]", "n[^1]*", "[]n]1", "a[[:space:]]*:*0", "*[[:digit:]]", "n[1",
    r"n\*", "@(n|m)+([0-9])", "n?(0)1", "!(n1)", "a.b", "*(ab)", "(a)", "n[01-02]", "n[9-1]",
]  # fmt: skip
REGEXES = [
    "^n[0-1]", "(^|,)rw($|,)", "[[:space:]]+:", r"a\.b", r"\bn1\b", r"\<b", "[^[:alpha:]]$", "^n0{1,2}1$",
    r"[\d]", "[]a]",
]  # fmt: skip
TEXTS = ["n1", "n01", "n10", "n0", "m22", "]1", "a : 0", "a\t:x0", "n*", "n[1", "a.b", "axb",
         "abab", "", "rw,x", "norw", "d", "\\", "(a)"]  # fmt: skip


@pytest.mark.parametrize(("operator", "patterns"), [("==", GLOBS), ("=~", REGEXES)])
def test_a_pattern_means_what_it_means_in_bash(operator, patterns):
    pairs = list(itertools.product(patterns, TEXTS))
    script = f'while (($#)); do [[ "$2" {operator} $1 ]]; echo $?; shift 2; done'
    codes = subprocess.check_output(["bash", "-c", script, "-", *itertools.chain(*pairs)], text=True).split()
    for (pattern, text), code in zip(pairs, codes, strict=True):
        if not pattern.startswith("!"):  # NHC takes that off first
            assert matches(pattern if operator == "==" else f"/{pattern}/", text) == (code == "0"), (
                pattern,
                text,
            )


def test_a_range_counts_digits():
    names = ["n5", "n05", "n10", "n11", "n05.ib", "login1", "xn05"]
    assert [name for name in names if matches("{n[1-10],login1}", name)] == ["n05", "n10", "login1"]
    assert [name for name in names if not matches("!{n[00-09].ib}", name)] == ["n05.ib"]


@given(st.text("n1*?[]!/{}\\(|)@-:^,", max_size=8), st.text("n1[-", max_size=4))
def test_any_pattern_is_refused_or_can_be_used(pattern, text):
    assert matches(literal(pattern), pattern)
    if problem_with(pattern) is None:
        assert matches(pattern, text) in (True, False)
