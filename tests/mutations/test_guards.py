"""`make mutations` is slow, so this keeps its list in step with the source between its runs."""

import pytest

from tests.mutations.run import ROOT, guards


@pytest.mark.parametrize("guard", guards(), ids=lambda guard: guard["name"])
def test_a_guard_stands_once_in_its_file_and_its_test_exists(guard):
    assert (ROOT / "slurm_gpucheck" / guard["file"]).read_text().count(guard["sound"]) == 1
    file, _, test = guard["test"].partition("::")
    assert f"def {test.partition('[')[0]}(" in (ROOT / file).read_text()
