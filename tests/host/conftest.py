import shutil

import pytest

from tests.host.faults import findings, make_healthy
from tests.support.node import SimulatedNode


@pytest.fixture(scope="session")
def state_of_a_healthy_host(tmp_path_factory, nvml_library):
    node = SimulatedNode(tmp_path_factory.mktemp("host"), nvml_library, "t4")
    make_healthy(node)
    assert findings(node) == []
    return node.state_dir


@pytest.fixture
def host(make_node, state_of_a_healthy_host):
    """A simulated host with a rule of each kind, a minute after a check that it passed."""
    node = make_node("t4")
    make_healthy(node)
    shutil.copytree(state_of_a_healthy_host, node.state_dir, dirs_exist_ok=True)
    node.wait(60)
    return node
