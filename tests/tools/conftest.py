import pytest

from slurm_gpucheck import api


@pytest.fixture
def verdict():
    """The status of some output, and its first figure or None."""

    def judge(tool, text):
        report = api.parse_text(tool, text)
        figure = pytest.approx(report.measurements[0].value, rel=5e-3) if report.measurements else None
        return report.status.value, figure

    return judge
