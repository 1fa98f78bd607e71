import pytest

from tests.support.tool_output import mdtest

GOOD = mdtest(5000)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("WARNING: unable to create directory /fs/dir.mdtest.0.0", "fail"),
        ("WARNING: unable to stat file /fs/file.mdtest.3.9", "fail"),
        ('WARNING: [RANK 003]: unlink() of file "/fs/file.mdtest.3.9" failed', "fail"),
        ("WARNING: write(7, 0x55, 3901) failed Input/output error", "fail"),
        ('ERROR: open64("/fs/f", 66) failed. Error: Stale file handle, (aiori-POSIX.c:9)', "fail"),
        ("10:00:00: Process 0: FAILED in mdtest.c:9, -c not compatible with -S", "unknown"),
        ("WARNING: Read bytes is 0, thus, a read test will actually just open/close", "pass"),
        ("WARNING: unable to use realpath() on file system", "pass"),
        ("WARNING: Unable to create test directory path /fs", "pass"),
        ("Command line used: mdtest '-d' '/fs/FAILED-ERROR'", "pass"),
    ],
)
def test_a_failed_operation_is_no_pass(verdict, line, status):
    assert verdict("mdtest", f"{line}\n{GOOD}")[0] == status


@pytest.mark.parametrize(
    "summary",
    [
        "SUMMARY: (of 3 iterations)\n Operation Max Min Mean Std Dev\n File creation     : 9.0 1.0 5.0 2.0",
        "SUMMARY rate (in ops/sec): (of 1 iterations)\n Operation per Rank: Max Min Mean per Iteration: "
        "Max Min Mean Std Dev\n File creation 3.0 1.0 2.0 9.0 1.0 5.0 2.0",
        "SUMMARY rate: (of 1 iterations)\n File stat : 9.0 1.0 5.0 2.0\nSUMMARY time:\n File stat : 1 1 1 1",
    ],
)
def test_each_layout_of_the_summary(verdict, summary):
    assert verdict("mdtest", f"{summary}\n-- finished at noon --\n") == ("pass", 5)
    assert verdict("mdtest", summary) == ("unknown", None)


def test_tasks_that_ran_alone_are_no_pass(verdict):
    banner = "mdtest-4.0.0 was launched with 1 total task(s) on 1 node(s)\n"
    assert verdict("mdtest", banner + banner + GOOD + GOOD) == ("unknown", None)
    assert verdict("mdtest", banner + GOOD + banner + GOOD) == ("pass", 5000)
