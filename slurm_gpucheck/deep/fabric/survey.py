"""What a node has to offer to the checks across nodes."""

import importlib.util
import os
import shutil
from typing import Any, NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import Floors, Profile
from slurm_gpucheck.deep import suite
from slurm_gpucheck.deep.fabric import addresses
from slurm_gpucheck.deep.fabric.addresses import Nic
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.model.snapshot import Gpu, Port, Snapshot
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.probes import ports
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted

_PROGRAMS = ("tcp_stream", "tcp_rr", "iperf3", "ib_write_bw", "fio", "mdtest")


class Rail(NamedTuple):
    """An active RDMA port that takes reliable connections, which EFA does not."""

    name: str
    device: str
    number: int
    rate: float
    netdev: str  # empty on InfiniBand
    gid: int | None
    gpu: str  # the UUID of the nearest one, where GPUDirect can work


class Survey(NamedTuple):
    host: str
    profile: str = ""
    model: str = ""
    gpus: list[tuple[str, str, str]] = []  # the UUID, label and address of those that can take load
    gpu_problem: str = ""  # why some cannot
    has_gpus: bool = False
    nics: list[Nic] = []
    nics_named: bool = False  # the config or the profile chose them
    nic_problem: str = ""
    rails: list[Rail] = []
    has_rdma: bool = False
    tools: list[str] = []
    floors: dict[str, Any] = vars(Floors())
    nccl_env: dict[str, str] = {}
    storage: dict[str, Any] = {}  # the profile's presets

    @property
    def kind(self) -> tuple[str, str, int]:
        """Only nodes of one kind are compared."""
        return self.profile, self.model, len(self.gpus)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Survey":
        known = cls(**{key: value for key, value in data.items() if key in cls._fields})
        return known._replace(
            nics=[Nic(*row) for row in known.nics], rails=[Rail(*row) for row in known.rails]
        )


def survey(config: Config, interfaces: list[str], nccl_tests: str, whole_node: bool) -> dict[str, Any]:
    node, profile = fast_checks.read_node(config), fast_checks.current_profile(config)
    gpus, refusals = suite.usable_gpus(config, node, suite.Request((), whole_node=whole_node))
    gpu_problem = next((f.message for f in refusals if f.status is Status.UNKNOWN), "")
    globs, nics, nic_problem = interfaces or list(profile.interfaces), [], ""
    try:
        nics = addresses.read(globs)
    except GpucheckError as error:
        nic_problem = str(error)
    active = _active_ports(node, profile)
    tools = [name for name in _PROGRAMS if shutil.which(name)]
    tools += ["torch"] * bool(importlib.util.find_spec("torch"))
    collective = os.path.join(nccl_tests, f"{profile.floors.nccl_collective}_perf")
    tools += ["nccl-tests"] * bool(shutil.which(collective))
    return Survey(
        host=os.uname().nodename,
        profile=profile.name,
        model=next((gpu.name or "" for gpu in node.gpus), ""),
        gpus=[(gpu.uuid or "", gpu.label, gpu.address) for gpu in gpus],
        gpu_problem=gpu_problem,
        has_gpus=bool(node.gpus or gpu_problem),
        nics=nics,
        nics_named=bool(globs),
        nic_problem=nic_problem,
        rails=[_rail(port, node, gpus) for port in active if port.link_layer != "efa"],
        has_rdma=bool(active),
        tools=tools,
        floors=vars(profile.floors),
        nccl_env=profile.nccl_env,
        storage=profile.storage,
    )._asdict()


def _active_ports(node: Snapshot, profile: Profile) -> list[Port]:
    """With no profile, the fastest kind: the slower ones are for storage and management."""
    active = [port for port in node.network.ports if port.state == "ACTIVE"]
    if profile.port_groups:
        expected = ports.expected_ports(profile)
        return [port for port in active if (port.device, port.number) in expected]
    return [port for port in active if (port.rate or 0) == max(other.rate or 0 for other in active)]


def _rail(port: Port, node: Snapshot, gpus: list[Gpu]) -> Rail:
    def nearness(gpu: Gpu) -> int:
        paths = (os.path.realpath(rooted(f"/sys/bus/pci/devices/{a}")) for a in (gpu.address, port.address))
        return os.path.commonpath(list(paths)).count("/")

    direct = gpus and {"nvidia_peermem", "nv_peer_mem"} & set(node.host.modules)
    roce = port.link_layer == "ethernet"
    return Rail(
        port.name,
        port.device,
        port.number,
        port.rate or 0,
        (port.netdev or "") if roce else "",
        _ipv4_gid(port) if roce else None,
        (max(gpus, key=nearness).uuid or "") if direct else "",
    )


def _ipv4_gid(port: Port) -> int | None:
    folder = rooted(f"/sys/class/infiniband/{port.device}/ports/{port.number}")
    for index in sysfs.names(f"{folder}/gids"):
        mapped = (sysfs.text(f"{folder}/gids/{index}") or "").startswith("0000:" * 5 + "ffff")
        if mapped and sysfs.text(f"{folder}/gid_attrs/types/{index}") == "RoCE v2":
            return int(index)
    return None
