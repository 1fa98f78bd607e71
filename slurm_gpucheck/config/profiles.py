"""Profiles: what a kind of node is expected to have."""

import os
from collections.abc import Mapping
from typing import Any

from slurm_gpucheck.config.host import Rule, parse_rules
from slurm_gpucheck.config.schema import Section, entries, setting
from slurm_gpucheck.config.toml import shipped_table
from slurm_gpucheck.model.errors import ConfigError, GpucheckError
from slurm_gpucheck.model.text import suggestion
from slurm_gpucheck.system.locations import DATA_DIR

_SWITCH = ("any", "on", "off")


class Floors(Section):
    """Loose lower bounds for deep checks. 0 leaves a figure to the GPU's model, peers and the baseline."""

    table = "profiles.NAME.floors"

    hbm_gbytes: float = setting(0.0, "GPU memory bandwidth, GB/s.")
    host_device_gbytes: float = setting(0.0, "Pinned copies between host and GPU, GB/s.")
    peer_gbytes: float = setting(0.0, "Copies between two GPUs, GB/s.")
    tensor_tflops: float = setting(0.0, "Sustained bf16 or fp16 matmuls, TFLOP/s.")
    nccl_node_gbytes: float = setting(0.0, "Bus bandwidth of `nccl_collective` inside a node, GB/s.")
    nccl_pair_gbytes: float = setting(0.0, "Bus bandwidth of `nccl_collective` on two nodes, GB/s.")
    nccl_rack_gbytes: float = setting(0.0, "The same over NVLink, across a whole rack of 16 nodes or more.")
    nccl_collective: str = setting(
        "all_reduce",
        "The collective that the NCCL floors are for.",
        choices=("all_reduce", "all_gather", "reduce_scatter", "alltoall"),
    )
    nccl_pair_mib: int = setting(
        0, "The least message size that `nccl_pair_gbytes` is for, MiB. Without RDMA it implies a plugin."
    )
    tcp_gbits: float = setting(0.0, "TCP throughput of one NIC, Gb/s.")
    tcp_flows: int = setting(0, "If set, `tcp_gbits` holds only for neper, which then runs this many flows.")
    rdma_gbits: float = setting(0.0, "RDMA write bandwidth of one rail, Gb/s.")
    straggler_ms: float = setting(0.0, "A pipeline step slower than this is a delay, ms.")


class Ports(Section):
    """Like RDMA ports that a node must have."""

    table = "profiles.NAME.ports.GROUP"

    names: tuple[str, ...] = setting((), "Device names or globs; `mlx5_0:2` names a port other than 1.")
    addresses: dict[str, str] = setting(
        {}, "The PCI address of each name. With these, the ports are found whatever a node calls them."
    )
    count: int = setting(
        0, "How many of the matching ports must be good. 0: all, and each plain name must exist."
    )
    link_layer: str = setting(
        "any", "What the ports speak.", choices=("any", "infiniband", "ethernet", "efa")
    )
    roce: bool = setting(True, "Whether Ethernet ports need a routable RoCE v2 GID.")
    rate_gbits: float = setting(0.0, "The least link rate, Gb/s.")
    pcie_width: int = setting(0, "The least PCIe width, in lanes.")
    pcie_generation: int = setting(0, "The least PCIe generation.")

    def verify(self, where: str) -> None:
        if not self.names:
            raise ConfigError(f"{where}.names is missing")


class Profile(Section):
    """0, `any` and an empty value mean that nothing is expected."""

    table = "profiles.NAME"
    name = ""  # empty for a node that has no profile
    port_groups: Mapping[str, Ports] = {}
    host_rules: tuple[Rule, ...] = ()  # when a check gets the profile: all that apply to the node

    extends: str = setting("", "A shipped profile, or one of yours, whose values this one starts from.")
    hosts: str = setting("", "A host list. These nodes get this profile whatever their hardware.")
    match_gpu: tuple[str, ...] = setting((), "Without `hosts`: for nodes with one of these PCI device ids.")
    match_product: tuple[str, ...] = setting(
        (), "Without `hosts`: for nodes whose DMI product name fits one of these globs."
    )
    match_nics: dict[str, int] = setting(
        {},
        "Without `hosts`: for nodes with at least this many `infiniband` or `ethernet` NICs on the PCI bus.",
        item=int,
    )
    source: str = setting("", "Where the figures come from.")
    gpus: int = setting(0, "The number of GPUs.")
    pcie_width: int = setting(0, "Each GPU's least PCIe width, in lanes.")
    pcie_generation: int = setting(0, "Each GPU's least PCIe generation, judged only under load.")
    nvlinks: int = setting(0, "Active NVLinks on each GPU.")
    c2c_links: int = setting(0, "Active C2C links from each GPU to its CPU. 0: as when last healthy.")
    xgmi_links: int = setting(0, "Working xGMI links on each AMD GPU.")
    compute_partition: str = setting(
        "any", "The compute partition mode of AMD GPUs.", choices=("any", "spx", "dpx", "tpx", "qpx", "cpx")
    )
    memory_partition: str = setting(
        "any", "Their memory partition mode.", choices=("any", "nps1", "nps2", "nps4", "nps8")
    )
    power_limit_watts: float = setting(0.0, "Each GPU's least power limit.")
    fabric: bool = setting(False, "Whether each GPU must report that it has joined a switch fabric.")
    fabric_manager: bool = setting(False, "Whether nv-fabricmanager must be running.")
    imex: str = setting(
        "any",
        "Whether nvidia-imex runs `always`, or is started `per-job`.",
        choices=("any", "always", "per-job"),
    )
    imex_channel: bool = setting(False, "Whether an idle node must have an IMEX channel.")
    ecc: str = setting("any", "ECC mode.", choices=_SWITCH)
    mig: str = setting("any", "MIG mode.", choices=_SWITCH)
    acs: str = setting("any", "`off`: no bridge above a GPU or NIC may redirect.", choices=("any", "off"))
    gpudirect: str = setting(
        "any",
        "What GPUDirect RDMA relies on: the peermem module, DMA-BUF, or `either`.",
        choices=("any", "either", "peermem", "dmabuf"),
    )
    modules: tuple[str, ...] = setting((), "Kernel modules whose absence gives a warning.")
    mounts: tuple[str, ...] = setting((), "Mount points that these nodes need.")
    host: dict[str, Any] = setting({}, "Host rules for these nodes, as under `[host]`.", item=object)
    interfaces: tuple[str, ...] = setting((), "Data interfaces without RDMA, which must have a carrier.")
    bonds: dict[str, int] = setting({}, "Bond names, each with its number of working members.", item=int)
    ports: dict[str, Any] = setting({}, "Groups of RDMA ports, as tables.", item=object)
    floors: Floors = setting(Floors(), "Floors for deep checks, as a table.")
    nccl_env: dict[str, str] = setting({}, "Environment for NCCL checks.")
    storage: dict[str, Any] = setting(
        {}, "Presets: any key of `[storage]`, and under `ingest` any of `[ingest]`.", item=object
    )

    def verify(self, where: str) -> None:
        if not self.match_nics.keys() <= {"infiniband", "ethernet"}:
            raise ConfigError(f"{where}.match_nics takes only the keys infiniband and ethernet")
        self.port_groups = {name: Ports(group, f"{where}.ports.{name}") for name, group in self.ports.items()}
        self.host_rules = tuple(parse_rules(self.host, f"{where}.host"))

    def with_host_rules(self, rules: tuple[Rule, ...]) -> "Profile":
        copy = Profile.__new__(Profile)
        vars(copy).update(vars(self), host_rules=rules)
        return copy


def for_host(
    profiles: Mapping[str, Profile], host: str, known: dict[str, bool] | None = None
) -> Profile | None:
    """The first profile whose host list has this host. `known` keeps answers, as the library loads slowly."""
    known = {} if known is None else known
    for profile in profiles.values():
        if profile.hosts and profile.hosts not in known:
            from slurm_gpucheck.system.hostlist import expand

            try:
                known[profile.hosts] = host in expand(profile.hosts)
            except GpucheckError as error:
                raise ConfigError(f"profiles.{profile.name}.hosts: {error}") from None
        if profile.hosts and known[profile.hosts]:
            return profile
    return None


def verify_host_lists(profiles: Mapping[str, Profile], path: str) -> None:
    """Raises ConfigError for a bad one, which loading alone does not notice."""
    try:
        for_host(profiles, "")
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def shipped_names() -> list[str]:
    return sorted(file.removesuffix(".toml") for file in os.listdir(f"{DATA_DIR}/profiles"))


def resolve(name: str, site: Mapping[str, Any], where: str) -> Profile:
    """The profile of that name, the site's before a shipped one, with all that it extends."""
    profile = Profile(_flattened(name, site, where), f"profiles.{name}")
    profile.name = name
    return profile


def _flattened(name: str, site: Mapping[str, Any], where: str) -> dict[str, Any]:
    if name in site:
        own = dict(entries(site[name], f"profiles.{name}"))
    elif name in shipped_names():
        own = shipped_table(f"profiles/{name}")
    else:
        raise ConfigError(f"{where}: no profile {name!r:.60}; {suggestion(name, [*site, *shipped_names()])}")
    parent = str(own.get("extends", "")).lower()
    if not parent:
        return own
    # Without this name, a loop ends in an error and a site's `dgx-h100` can extend the shipped one.
    others = {other: table for other, table in site.items() if other != name}
    inherited = _flattened(parent, others, f"profiles.{name}.extends")
    inherited.pop("hosts", None)
    return _merged(inherited, own)


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key; an empty table clears the inherited one."""
    merged = dict(base)
    for key, value in over.items():
        if value and isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value)
        else:
            merged[key] = value
    return merged
