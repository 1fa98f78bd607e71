"""NVLink, and the NVSwitch fabric."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.odd_one_out import behind_peers
from slurm_gpucheck.checks.rates import TEN_MINUTES, rising
from slurm_gpucheck.model.gpu_states import FabricFault, FabricState
from slurm_gpucheck.model.snapshot import Gpu

_UNFINISHED = {FabricState.NOT_STARTED: "has not started", FabricState.IN_PROGRESS: "is still in progress"}
# The other faults only warn.
_REPAIRS = {
    FabricFault.REGISTRATION_FAILED: Action.RESET,
    FabricFault.MISCONFIGURED: Action.CONFIG,
    FabricFault.TOO_FEW_LINKS: Action.INSPECT,
    FabricFault.ROUTE_UNHEALTHY: Action.RESET,
    FabricFault.UNHEALTHY: Action.RESET,
}


def _is_read_in_full(gpu: Gpu) -> bool:
    """Only then is what it lacks really lacking."""
    return gpu.complete and not gpu.errors


@check("nvlink", about_gpus=True, settles=True, flickers=True)
def nvlink(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The profile's number of NVLinks is up. MIG switches them off, and PCIe cards may have no bridge."""
    gpus = [gpu for gpu in node.gpus if _is_read_in_full(gpu) and not gpu.mig_mode]
    short = []
    for gpu in gpus:
        up = sum(gpu.nvlinks)
        wanted = profile.nvlinks if profile.name else node.last_healthy.gpu(gpu.address).nvlinks
        if up < wanted:
            short.append(gpu)
            down = ",".join(str(link) for link, is_up in enumerate(gpu.nvlinks) if not is_up)
            which = f"; down: {down}" if up and down else ""
            yield fail(gpu, f"{up} of {wanted} NVLinks up{which}", Action.RESET)
    if not profile.nvlinks:
        for gpu, own, best in behind_peers(gpus, lambda gpu: sum(gpu.nvlinks)):
            if gpu not in short:
                yield warn(gpu, f"{own} NVLinks up, its peers have {best}", Action.RESET)


@check("nvlink-errors", about_gpus=True)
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
        "effective": ("NVLink 5 effective errors", warn_count, 0),  # no healthy figure is published
    }
    for gpu in node.gpus:
        for kind, (what, warn_at, fail_at) in limits.items():
            count = node.increase(gpu.address, f"nvlink_{kind}", TEN_MINUTES)
            yield from rising(gpu, what, count, TEN_MINUTES, warn_at, fail_at, Action.RESET)


@check("fabric", about_gpus=True, settles=True, flickers=True)
def fabric(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each GPU has joined its NVSwitch fabric, and finds it healthy. MIG suspends that."""
    for gpu in node.gpus:
        if gpu.mig_mode:
            continue
        should_have_joined = profile.fabric or node.last_healthy.gpu(gpu.address).in_fabric
        if gpu.fabric_state in _UNFINISHED:
            yield fail(gpu, f"fabric registration {_UNFINISHED[gpu.fabric_state]}", Action.CONFIG)
        elif gpu.fabric_faults:
            worst = gpu.fabric_faults[0]
            code = f": NVML error {gpu.fabric_status}" if worst is FabricFault.REGISTRATION_FAILED else ""
            verdict = fail if worst in _REPAIRS else warn
            yield verdict(gpu, f"fabric {worst}{code}", _REPAIRS.get(worst, Action.INSPECT))
        elif should_have_joined and gpu.fabric_state is not FabricState.COMPLETED and _is_read_in_full(gpu):
            yield fail(gpu, "no longer reports a fabric", Action.RESET)


@check("fabric-manager", about_gpus=True, settles=True, flickers=True)
def fabric_manager(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """nv-fabricmanager is running. Where it never was, this warns: it may run outside a container or a VM."""
    if node.host.fabric_manager == 0 and profile.fabric_manager:
        yield fail(None, "nv-fabricmanager is not running", Action.CONFIG)
    elif node.host.fabric_manager == 0 and not profile.name:
        yield warn(None, "nv-fabricmanager is not running", Action.CONFIG)
