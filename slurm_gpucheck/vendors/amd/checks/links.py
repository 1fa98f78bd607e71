"""xGMI between the GPUs, and what only AMD's firmware tells of PCIe."""

from collections import Counter
from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, skip, warn
from slurm_gpucheck.checks.odd_one_out import behind_peers
from slurm_gpucheck.checks.rates import TEN_MINUTES, rising
from slurm_gpucheck.model.snapshot import Gpu, Xgmi
from slurm_gpucheck.vendors.amd import ras


@check("amd-xgmi", about_gpus=True, settles=True, flickers=True)
def xgmi(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each AMD GPU has all its xGMI links up, and shares a hive with its peers."""
    read = [(gpu, gpu.xgmi) for gpu in node.gpus if gpu.xgmi and gpu.complete and not gpu.errors]
    hives = Counter(links.hive for _, links in read)
    sound = []
    for gpu, links in read:
        expected = profile.xgmi_links if profile.name else node.last_healthy.gpu(gpu.address).xgmi_links
        is_in_a_small_hive = hives[links.hive] < max(hives.values())
        if links.working is not None and links.working < max(expected, links.found or 0):
            yield fail(gpu, _too_few(links, max(expected, links.found or 0)), Action.RESET)
        elif is_in_a_small_hive and len(read) == len(node.gpus_on_bus):
            verdict = fail if expected >= hives[links.hive] else warn
            yield verdict(gpu, "is not in the xGMI hive of its peers", Action.REBOOT)
        else:
            sound.append(gpu)
    for gpu, own, best in behind_peers(sound, lambda gpu: gpu.xgmi.working if gpu.xgmi else None):
        if best >= len(node.gpus) - 1:  # only in a full mesh do all GPUs have the same number
            yield warn(gpu, f"has {own} xGMI links, its peers have {best}", Action.RESET)
    for gpu, own, best in behind_peers(sound, _gbits_of_a_link):
        yield warn(gpu, f"has xGMI links of {own:g} Gb/s, its peers have {best:g}", Action.RESET)
    if any(links.hive and links.up is None for _, links in read):
        yield skip(None, "this driver does not tell whether the xGMI links are still up")


def _too_few(links: Xgmi, expected: int) -> str:
    which = f"; down: {','.join(map(str, links.down))}" if links.up and links.down else ""
    return f"{links.working} of {expected} xGMI links up{which}"


def _gbits_of_a_link(gpu: Gpu) -> int | None:
    return gpu.xgmi.width * gpu.xgmi.gbits if gpu.xgmi and gpu.xgmi.width and gpu.xgmi.gbits else None


@check("amd-pcie-speed", about_gpus=True, flickers=True)
def pcie_speed(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """An AMD GPU's PCIe link runs at the profile's generation. From MI300 on, it does so when idle too."""
    wanted = profile.pcie_generation
    for gpu in node.gpus:
        if gpu.pcie_generation and gpu.pcie_generation < wanted:
            yield fail(gpu, f"PCIe Gen{gpu.pcie_generation}, expected Gen{wanted}", Action.INSPECT)
    if not wanted:
        for gpu, own, best in behind_peers(node.gpus, lambda gpu: gpu.pcie_generation):
            yield warn(gpu, f"PCIe Gen{own}, its peers have Gen{best}", Action.INSPECT)


@check("amd-link-errors", about_gpus=True)
def link_errors(
    node: Snapshot,
    profile: Profile,
    *,
    warn_count: int = setting(100, "Corrected errors or PCIe recoveries in ten minutes. Our choice."),
    fail_count: int = setting(60_000, "Corrected errors in ten minutes. Our choice."),
) -> Iterator[Finding]:
    """An AMD GPU's xGMI and PCIe links seldom need to correct an error or to recover."""
    limits = {
        ras.counter(block, ras.CORRECTED): (f"corrected errors in block {block}", warn_count, fail_count)
        for block in ras.LINK_BLOCKS
    }
    limits["pcie_recoveries"] = ("PCIe recoveries", warn_count, 0)
    limits["pcie_rollovers"] = ("PCIe packets that failed four times", 1, 0)
    for gpu in node.gpus:
        for counter, (what, warn_at, fail_at) in limits.items():
            count = node.increase(gpu.address, counter, TEN_MINUTES)
            yield from rising(gpu, what, count, TEN_MINUTES, warn_at, fail_at, Action.RESET)
