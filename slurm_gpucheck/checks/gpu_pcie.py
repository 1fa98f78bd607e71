"""A GPU's PCIe link."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.odd_one_out import behind_peers
from slurm_gpucheck.checks.rates import TEN_MINUTES, rising


@check("pcie-width", about_gpus=True, flickers=True)
def pcie_width(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The link has all its lanes. Its speed drops when idle, so only deep checks judge that."""
    narrow = []
    for gpu in node.gpus:
        wanted = profile.pcie_width
        if not (profile.name or gpu.power_saving or gpu.shares_host_memory):  # a superchip's data takes C2C
            wanted = node.last_healthy.gpu(gpu.address).pcie_width
        if gpu.pcie_width and gpu.pcie_width < wanted:
            narrow.append(gpu)
            yield fail(gpu, f"PCIe x{gpu.pcie_width}, expected x{wanted}", Action.INSPECT)
    if not profile.pcie_width:
        for gpu, own, best in behind_peers(node.gpus, lambda gpu: gpu.pcie_width):
            if gpu not in narrow:
                yield warn(gpu, f"PCIe x{own}, its peers have x{best}", Action.INSPECT)


@check("pcie-replays", about_gpus=True)
def pcie_replays(
    node: Snapshot,
    profile: Profile,
    *,
    warn_count: int = setting(160, "In ten minutes; DCGM warns above 16 a minute on Gen4 x16."),
    fail_count: int = setting(16_000, "In ten minutes. Our choice: a hundred times that."),
) -> Iterator[Finding]:
    """The link does not keep sending packets again."""
    for gpu in node.gpus:
        count = node.increase(gpu.address, "pcie_replays", TEN_MINUTES)
        yield from rising(gpu, "PCIe replays", count, TEN_MINUTES, warn_count, fail_count)
