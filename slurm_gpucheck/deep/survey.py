"""What a node has to offer to the checks across nodes."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import Floors, Profile
from slurm_gpucheck.deep import nccl_settings, needs
from slurm_gpucheck.deep.cluster import addresses, rdma_ports
from slurm_gpucheck.deep.cluster.addresses import Nic
from slurm_gpucheck.deep.cluster.rdma_ports import Rail
from slurm_gpucheck.deep.gpu import choice, library
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.vendors import programs

NCCL_TESTS = "nccl-tests"  # as a tool: the program of the profile's collective


class FreeGpu(NamedTuple):
    uuid: str
    label: str
    address: str


class Survey(NamedTuple):
    host: str
    profile: str = ""
    model: str = ""
    gpus: Sequence[FreeGpu] = ()  # those that can take load
    gpu_problem: str = ""  # why some cannot
    has_gpus: bool = False
    nics: Sequence[Nic] = ()
    nics_named: bool = False  # the config or the profile chose them
    nic_problem: str = ""
    rails: Sequence[Rail] = ()
    has_rdma: bool = False
    expects_rdma: bool = True  # False under a profile that has no RDMA port or floor
    missing_tools: dict[str, str] = {}  # with what to do about each
    floors: Floors = Floors()
    nccl_env: dict[str, str] = {}  # the profile's, and what it takes to reach the fabric
    nccl_settings: dict[str, str] = {}  # those that a job would get
    storage: dict[str, Any] = {}  # the profile's presets, as TOML gives them
    in_rack: bool = False  # its GPUs have NVLink to other nodes
    domain: str = ""

    @property
    def kind(self) -> tuple[str, str, int]:
        """Only nodes of one kind are compared."""
        return self.profile, self.model, len(self.gpus)

    def has(self, *tools: str) -> bool:
        return self.missing_tools.keys().isdisjoint(tools)


@dataclass(frozen=True)
class TakeSurvey(Task[Survey]):
    tools: frozenset[str] = frozenset()
    interfaces: tuple[str, ...] = ()  # globs
    nccl_tests_folder: str = ""
    whole_node: bool = False

    def run(self, config: Config) -> Survey:
        node, profile = fast_checks.read_node(config), fast_checks.current_profile(config)
        gpus, refusals = choice.free_gpus(config, node, (), self.whole_node)
        gpu_problem = next((f.message for f in refusals if f.status is Status.UNKNOWN), "")
        globs, nics, nic_problem = self.interfaces or profile.interfaces, [], ""
        try:
            nics = addresses.read(globs)
        except GpucheckError as error:
            nic_problem = str(error)
        ports = rdma_ports.working_ports(node, profile)
        rails = [rdma_ports.rail(port, node, gpus) for port in ports if port.link_layer != "efa"]
        problems = {tool: self._why_unusable(tool, profile, bool(gpus)) for tool in self.tools}
        settings, nccl_env = nccl_settings.in_effect(profile.nccl_env), dict(profile.nccl_env)
        # NCCL takes index 0 unless it is told otherwise.
        if "NCCL_IB_PKEY" not in settings and (index := rdma_ports.full_member_index(rails)):
            nccl_env["NCCL_IB_PKEY"] = str(index)
        return Survey(
            host=os.uname().nodename,
            profile=profile.name,
            model=next((gpu.name or "" for gpu in node.gpus), ""),
            gpus=[FreeGpu(gpu.uuid or "", gpu.label, gpu.address) for gpu in gpus],
            gpu_problem=gpu_problem,
            has_gpus=bool(node.gpus or gpu_problem),
            nics=nics,
            nics_named=bool(globs),
            nic_problem=nic_problem,
            rails=rails,
            has_rdma=bool(ports),
            expects_rdma=bool(not profile.name or profile.port_groups or profile.floors.rdma_gbits),
            missing_tools={tool: why for tool, why in problems.items() if why},
            floors=profile.floors,
            nccl_env=nccl_env,
            nccl_settings=settings,
            storage=profile.storage,
            in_rack=any(gpu.in_rack for gpu in node.gpus),
            domain=node.domain,
        )

    def _why_unusable(self, tool: str, profile: Profile, has_gpus: bool) -> str:
        if tool == NCCL_TESTS:
            program = os.path.join(self.nccl_tests_folder, f"{profile.floors.nccl_collective}_perf")
            return "" if shutil.which(program) else needs.describe_missing(program)
        if not needs.is_installed(tool):
            return needs.describe_missing(tool)
        if tool == "torch" and has_gpus and not library.torch_drives_our_gpus():
            return f"this PyTorch cannot use {programs.toolkit().name}: install a build for the driver"
        return ""
