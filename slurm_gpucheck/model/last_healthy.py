"""The hardware that a node had when its checks last found no fault."""

from typing import NamedTuple


class HealthyGpu(NamedTuple):
    address: str
    nvlinks: int = 0
    pcie_width: int = 0
    in_fabric: bool = False
    domain: str = ""
    c2c_links: int = 0
    xgmi_links: int = 0


class HealthyPort(NamedTuple):
    name: str
    location: str = ""  # as Port.location
    link_layer: str = "any"
    rate: float = 0.0
    pcie_width: int = 0
    pcie_generation: int = 0
    roce: bool = False  # it had a routable GID
    mtu: int = 0


class LastHealthy(NamedTuple):
    product: str = ""
    gpus: tuple[HealthyGpu, ...] = ()
    ports: tuple[HealthyPort, ...] = ()  # only those that were active
    fabric_manager: bool = False
    modules: tuple[str, ...] = ()

    def gpu(self, address: str) -> HealthyGpu:
        """With nothing expected of it, if no GPU was at that address."""
        return next((gpu for gpu in self.gpus if gpu.address == address), HealthyGpu(address))
