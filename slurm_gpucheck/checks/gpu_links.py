"""A GPU's links: PCIe, NVLink and the NVSwitch fabric."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.gpu_presence import answering
from slurm_gpucheck.checks.odd_one_out import behind_peers
from slurm_gpucheck.checks.rates import rising

_TEN_MINUTES = 600
_FABRIC_UNFINISHED = {1: "has not started", 2: "is still in progress"}
_FABRIC_DONE = 3
_DEGRADED, _ROUTE_UNHEALTHY = 0, 4  # bit positions of two-bit fields, in which 1 means true


@check("pcie-width", flickers=True)
def pcie_width(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The link has all its lanes. Its speed drops when idle, so only deep checks judge that."""
    for gpu in node.gpus:
        if gpu.pcie_width and gpu.pcie_width < profile.pcie_width:
            yield fail(gpu, f"PCIe x{gpu.pcie_width}, expected x{profile.pcie_width}", Action.INSPECT)
    for gpu, own, best in () if profile.pcie_width else behind_peers(node.gpus, lambda gpu: gpu.pcie_width):
        yield warn(gpu, f"PCIe x{own}, its peers have x{best}", Action.INSPECT)


@check("pcie-replays")
def pcie_replays(
    node: Snapshot,
    profile: Profile,
    *,
    warn_count: int = setting(160, "In ten minutes; DCGM warns above 16 a minute on Gen4 x16."),
    fail_count: int = setting(16_000, "In ten minutes. Our choice: a hundred times that."),
) -> Iterator[Finding]:
    """The link does not keep sending packets again."""
    for gpu in node.gpus:
        count = node.increase(gpu.address, "pcie_replays", _TEN_MINUTES)
        yield from rising(gpu, "PCIe replays", count, _TEN_MINUTES, warn_count, fail_count)


@check("nvlink", settles=True, flickers=True)
def nvlink(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The profile's number of NVLinks is up. MIG switches them off, and PCIe cards may have no bridge."""
    gpus = [gpu for gpu in answering(node) if not gpu.mig_mode]
    for gpu in gpus:
        if (up := sum(gpu.nvlinks)) < profile.nvlinks:
            down = ",".join(str(link) for link, is_up in enumerate(gpu.nvlinks) if not is_up)
            which = f"; down: {down}" if up and down else ""
            yield fail(gpu, f"{up} of {profile.nvlinks} NVLinks up{which}", Action.RESET)
    for gpu, own, best in () if profile.nvlinks else behind_peers(gpus, lambda gpu: sum(gpu.nvlinks)):
        yield warn(gpu, f"{own} NVLinks up, its peers have {best}", Action.RESET)


@check("nvlink-errors")
def nvlink_errors(
    node: Snapshot,
    profile: Profile,
    *,
    warn_count: int = setting(100, "CRC errors or replays in ten minutes. Our choice."),
    fail_count: int = setting(60_000, "The same; DCGM's limit is 100 CRC errors a second."),
    fail_recoveries: int = setting(5, "Link recoveries in ten minutes. One warns, as in DCGM."),
) -> Iterator[Finding]:
    """NVLink errors, over all of a GPU's links, stay rare."""
    limits = {
        "crc": ("NVLink CRC errors", warn_count, fail_count),
        "replay": ("NVLink replays", warn_count, fail_count),
        "recovery": ("NVLink recoveries", 1, fail_recoveries),
    }
    for gpu in node.gpus:
        for kind, (what, warn_at, fail_at) in limits.items():
            count = node.increase(gpu.address, f"nvlink_{kind}", _TEN_MINUTES)
            yield from rising(gpu, what, count, _TEN_MINUTES, warn_at, fail_at, Action.RESET)


@check("fabric", settles=True, flickers=True)
def fabric(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each GPU has joined its NVSwitch fabric; until then CUDA does not start."""
    for gpu in node.gpus:
        health = gpu.fabric_health or 0
        if gpu.fabric_state in _FABRIC_UNFINISHED:
            yield fail(gpu, f"fabric registration {_FABRIC_UNFINISHED[gpu.fabric_state]}", Action.CONFIG)
        elif gpu.fabric_state != _FABRIC_DONE:
            continue
        elif gpu.fabric_status:
            yield fail(gpu, f"fabric registration failed: NVML error {gpu.fabric_status}", Action.RESET)
        elif health >> _ROUTE_UNHEALTHY & 3 == 1:
            yield fail(gpu, "fabric route is unhealthy", Action.RESET)
        elif health >> _DEGRADED & 3 == 1:
            yield warn(gpu, "fabric bandwidth is degraded", Action.INSPECT)


@check("fabric-manager", settles=True, flickers=True)
def fabric_manager(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """nv-fabricmanager is running. With no profile this warns: it may run outside a container or a VM."""
    if node.host.fabric_manager == 0 and (profile.fabric_manager or not profile.name):
        yield (fail if profile.fabric_manager else warn)(
            None, "nv-fabricmanager is not running", Action.CONFIG
        )
