import pytest

from tests.support.ordinary_user import share_python


@pytest.fixture
def users_cluster(make_cluster):
    """Starts a cluster on which the ordinary user can run Python and gpucheck."""

    def make(**options):
        cluster = make_cluster(**{"hooks": False} | options)
        share_python(cluster)
        return cluster

    return make
