"""NVLink, and the NVSwitch fabric."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.odd_one_out import behind_peers
from slurm_gpucheck.checks.rates import HOUR, TEN_MINUTES, rising
from slurm_gpucheck.model.gpu_states import FabricFault, FabricState
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.vendors.nvidia import codes

_UNFINISHED = {FabricState.NOT_STARTED: "has not started", FabricState.IN_PROGRESS: "is still in progress"}
# The other faults only warn.
_REPAIRS = {
    FabricFault.REGISTRATION_FAILED: Action.RESET,
    FabricFault.MISCONFIGURED: Action.CONFIG,
    FabricFault.NO_PARTITION: Action.CONFIG,
    FabricFault.TOO_FEW_LINKS: Action.INSPECT,
    FabricFault.ROUTE_UNHEALTHY: Action.RESET,
    FabricFault.UNHEALTHY: Action.RESET,
}
_RECOVERIES = {FabricFault.TIMED_OUT: Action.RESET, FabricFault.RECOVERING: Action.RECHECK}
_DAY = 24 * HOUR
_NVLINK5_ERRORS = {
    "symbol": "NVLink symbol errors",
    "integrity": "NVLink integrity errors",
    "receive": "bad NVLink packets",
    "malformed": "malformed NVLink packets",
    "overrun": "NVLink buffer overruns",
}


def _is_read_in_full(gpu: Gpu) -> bool:
    """Only then is what it lacks really lacking."""
    return gpu.complete and not gpu.errors


def _maybe_the_racks(finding: Finding, gpu: Gpu) -> Finding:
    """In a rack, the other end of every link is a switch tray that all of its nodes share."""
    down = tuple(link for link, is_up in enumerate(gpu.nvlinks) if not is_up)
    return finding._replace(far_end=down) if gpu.in_rack else finding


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
            finding = fail(gpu, f"{up} of {wanted} NVLinks up{which}", Action.RESET)
            yield _maybe_the_racks(finding, gpu) if down else finding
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
    warn_daily_recoveries: int = setting(10, "NVLink 5: recoveries in a day. Healthy links have none."),
    warn_bit_error_rate: float = setting(1e-12, "NVLink 5: after error correction. Our choice.", most=1),
) -> Iterator[Finding]:
    """NVLink errors, over all of a GPU's links, stay rare. In a rack, recoveries only warn."""
    limits = {
        "crc": ("NVLink CRC errors", warn_count, fail_count),
        "replay": ("NVLink replays", warn_count, fail_count),
        "recovery": ("NVLink recoveries", 1, fail_recoveries),
        "effective": ("NVLink 5 effective errors", warn_count, 0),  # no healthy figure is published
    }
    for gpu in node.gpus:
        for kind, (what, warn_at, fail_at) in limits.items():
            if not (kind == "recovery" and gpu.in_rack):
                count = node.increase(gpu.address, f"nvlink_{kind}", TEN_MINUTES)
                yield from rising(gpu, what, count, TEN_MINUTES, warn_at, fail_at, Action.RESET)
        if gpu.in_rack:
            yield from _recoveries(node, gpu, warn_daily_recoveries)
        if gpu.in_rack or gpu.shares_host_memory:
            yield from _early_warnings(node, gpu, warn_count, warn_bit_error_rate)


def _recoveries(node: Snapshot, gpu: Gpu, daily_limit: int) -> Iterator[Finding]:
    """A link can recover hundreds of times in the days before it fails. `nvlink` judges one that is down."""
    for seconds, limit in ((TEN_MINUTES, 1), (_DAY, daily_limit)):
        count = max(
            node.increase(gpu.address, f"nvlink_{kind}", seconds) for kind in ("recovery", "recovered")
        )
        if 0 < limit <= count:
            yield from rising(gpu, _with_link("NVLink recoveries", gpu, "recovered"), count, seconds, limit)
            break
    failed = node.increase(gpu.address, "nvlink_failed_recovery", _DAY)
    yield from rising(gpu, _with_link("failed NVLink recoveries", gpu, "failed_recovery"), failed, _DAY, 1)


def _early_warnings(node: Snapshot, gpu: Gpu, warn_count: int, warn_rate: float) -> Iterator[Finding]:
    for kind, what in _NVLINK5_ERRORS.items():
        count = node.increase(gpu.address, f"nvlink_{kind}", TEN_MINUTES)
        yield from rising(gpu, _with_link(what, gpu, kind), count, TEN_MINUTES, warn_count)
    for kind, rate in gpu.bit_error_rates.items():
        if 0 < warn_rate < rate:
            link = gpu.worst_links[f"{kind}_rate"]
            text = f"NVLink {link} has a bit error rate of {rate:g} ({kind}), limit {warn_rate:g}"
            yield warn(gpu, text, Action.INSPECT)


def _with_link(what: str, gpu: Gpu, kind: str) -> str:
    return f"{what}, most on link {gpu.worst_links[kind]}" if kind in gpu.worst_links else what


@check("fabric", about_gpus=True, settles=True, flickers=True)
def fabric(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each GPU has joined its NVSwitch fabric, and finds it healthy. MIG suspends that."""
    for gpu in node.gpus:
        if not gpu.mig_mode:
            should_have_joined = profile.fabric or node.last_healthy.gpu(gpu.address).in_fabric
            yield from (_maybe_the_racks(finding, gpu) for finding in _fabric_of(gpu, should_have_joined))


def _fabric_of(gpu: Gpu, should_have_joined: bool) -> Iterator[Finding]:
    faults = [fault for fault in gpu.fabric_faults if fault not in _RECOVERIES]
    if gpu.fabric_state in _UNFINISHED:
        yield fail(gpu, f"fabric registration {_UNFINISHED[gpu.fabric_state]}", Action.CONFIG)
    elif faults:
        worst = next((fault for fault in faults if fault in _REPAIRS), faults[0])
        details = {
            FabricFault.REGISTRATION_FAILED: f": NVML error {gpu.fabric_status}",
            FabricFault.MISCONFIGURED: f": {codes.misconfiguration(gpu)}",
        }
        verdict = fail if worst in _REPAIRS else warn
        yield verdict(gpu, f"fabric {worst}{details.get(worst, '')}", _REPAIRS.get(worst, Action.INSPECT))
    elif should_have_joined and gpu.fabric_state is not FabricState.COMPLETED and _is_read_in_full(gpu):
        yield fail(gpu, "no longer reports a fabric", Action.RESET)


@check("fabric-recovery", about_gpus=True, settles=True, sustained=True)
def fabric_recovery(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The fabric's recovery of a route, or from an access timeout, comes to an end."""
    for gpu in node.gpus:
        fault = next((fault for fault in gpu.fabric_faults if fault in _RECOVERIES), None)
        if fault and not gpu.mig_mode:
            yield _maybe_the_racks(fail(gpu, f"fabric {fault}", _RECOVERIES[fault]), gpu)


@check("fabric-manager", about_gpus=True, settles=True, flickers=True)
def fabric_manager(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """nv-fabricmanager is running. Where it never was, this warns: it may run outside a container or a VM."""
    if node.host.fabric_manager == 0 and profile.fabric_manager:
        yield fail(None, "nv-fabricmanager is not running", Action.CONFIG)
    elif node.host.fabric_manager == 0 and not profile.name:
        yield warn(None, "nv-fabricmanager is not running", Action.CONFIG)
