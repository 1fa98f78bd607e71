import pytest

from tests.support.node import SimulatedNode
from tests.support.trays import Tray


@pytest.fixture(scope="session")
def learnt_profile(tmp_path_factory, nvml_library):
    node = SimulatedNode(tmp_path_factory.mktemp("model"), nvml_library, "hgx-h100")
    node.learn()
    return node.profile


@pytest.fixture
def learnt(node, learnt_profile):
    """A simulated 8-GPU, 12-NIC node, with the profile of its healthy twin."""
    node.profile = learnt_profile
    node.configure()
    return node


@pytest.fixture
def make_tray(tmp_path, nvml_library):
    return lambda kind: Tray(tmp_path / kind, nvml_library, kind)


@pytest.fixture
def tray(make_tray):
    """A simulated tray of a GB300 rack, with no profile."""
    return make_tray("gb300")
