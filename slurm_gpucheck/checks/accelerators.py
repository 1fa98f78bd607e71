"""Accelerators that no vendor's folder can read."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Finding, Profile, Snapshot, check, setting, unknown


@check("unknown-accelerator")
def unknown_accelerator(
    node: Snapshot,
    profile: Profile,
    *,
    ignore: tuple[str, ...] = setting((), "PCI ids, such as `10ee:5004`, of cards that need no check."),
) -> Iterator[Finding]:
    """The PCI bus has no accelerator of a vendor that gpucheck cannot read."""
    ignored = {pci_id.strip().lower().replace("0x", "") for pci_id in ignore}
    addresses: dict[str, list[str]] = {}
    for device in node.unknown_accelerators:
        if device.device_id not in ignored:
            addresses.setdefault(device.device_id, []).append(device.address)
    for pci_id, found in addresses.items():
        more = f" and {len(found) - 1} more" if len(found) > 1 else ""
        text = f"accelerator {pci_id} at {found[0]}{more} was not checked: gpucheck cannot read its kind"
        yield unknown(None, text)
