"""A tray of an NVL72 rack: its clique, its links to the Grace CPUs, and IMEX."""

from collections.abc import Iterator

from slurm_gpucheck.checks import (
    Action,
    Finding,
    Profile,
    Snapshot,
    check,
    fail,
    setting,
    skip,
    unknown,
    warn,
)
from slurm_gpucheck.checks.odd_one_out import behind_peers
from slurm_gpucheck.checks.rates import TEN_MINUTES, rising
from slurm_gpucheck.model.gpu_states import FabricState
from slurm_gpucheck.model.results import Status

_C2C_ERRORS = {"c2c_crc": "C2C CRC errors", "c2c_replay": "C2C replays", "c2c_repeated_replay": "C2C repeats"}


@check("clique", about_gpus=True, settles=True, flickers=True)
def clique(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """A node's GPUs share one NVLink domain. The sweeper also holds it against the rest of its rack."""
    joined = [gpu for gpu in node.gpus if gpu.fabric_state is FabricState.COMPLETED and not gpu.mig_mode]
    usual = node.domain
    before = next((gpu.domain for gpu in node.last_healthy.gpus if gpu.domain), "")
    for gpu in joined:
        if gpu.domain != usual:
            yield fail(
                gpu, f"is in {gpu.domain or 'no NVLink domain'}, others here in {usual}", Action.CONFIG
            )
    if joined and before and not usual and not any(gpu.fabric_faults for gpu in joined):
        yield fail(None, f"the node is in no NVLink domain, and was in {before}", Action.CONFIG)
    if before and usual and usual != before:  # no fault, but the sweeper should look at the rack
        yield Finding("", Status.PASS, f"has moved from {before} to {usual}", evidence=(usual,))


@check("c2c", about_gpus=True, settles=True, flickers=True)
def c2c(
    node: Snapshot,
    profile: Profile,
    *,
    warn_count: int = setting(100, "CRC errors or replays in ten minutes. Our choice, as for NVLink."),
) -> Iterator[Finding]:
    """The C2C links to a Grace CPU are up, as many as the profile says or as the GPU had when healthy."""
    gpus = [gpu for gpu in node.gpus if gpu.c2c_links is not None and gpu.complete and not gpu.errors]
    short = []
    for gpu in gpus:
        up = sum(gpu.c2c_links or ())
        wanted = profile.c2c_links or node.last_healthy.gpu(gpu.address).c2c_links
        if up < wanted:
            short.append(gpu)
            yield fail(gpu, f"{up} of {wanted} C2C links up", Action.REBOOT)
        for kind, what in _C2C_ERRORS.items():
            count = node.increase(gpu.address, f"nvlink_{kind}", TEN_MINUTES)
            yield from rising(gpu, what, count, TEN_MINUTES, warn_count)
    for gpu, own, best in behind_peers(gpus, lambda gpu: sum(gpu.c2c_links or ())):
        if gpu not in short:
            yield warn(gpu, f"{own} C2C links up, its peers have {best}", Action.REBOOT)


@check("imex", settles=True, flickers=True)
def imex(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """IMEX runs if the profile says `always`. Where it runs, it reaches its peers; that part is periodic."""
    host, must_run = node.host, profile.imex == "always"
    if profile.imex_channel and host.imex_channels == 0:
        yield fail(None, "no IMEX channel in /dev/nvidia-caps-imex-channels", Action.CONFIG)
    if must_run and host.imex_daemon == 0:
        yield fail(None, "nvidia-imex is not running", Action.CONFIG)
    elif host.imex_problem:
        verdict = unknown if must_run else skip
        yield verdict(None, f"the IMEX domain could not be read: {host.imex_problem}")
    elif host.imex_table:
        from slurm_gpucheck.vendors.nvidia import imex_table

        names = (*host.addresses, node.node, node.system.hostname)
        yield from imex_table.judge(imex_table.parse(host.imex_table, names), profile.imex)
