"""Which profile a node gets: by host list, else by its hardware, else the site's default."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import Profile, for_host, resolve, shipped_names
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.snapshot import PciDevice


class Hardware(NamedTuple):
    bus: Sequence[PciDevice]
    product: str
    count_nics: Callable[[], Mapping[str, int]]  # by link layer; called only if a profile asks

    @property
    def gpu_ids(self) -> list[str]:
        return [device.device_id for device in self.bus if device.kind == "gpu" and not device.excluded]


def choose(
    config: Config, node: str, hardware: Hardware, last: str = "", host_lists: dict[str, bool] | None = None
) -> Profile:
    """`last` names the node's last profile: losing parts must not turn it into a smaller kind of node."""
    try:
        listed = for_host(config.profiles, node, host_lists)
    except ConfigError as error:
        raise ConfigError(f"{config.path}: {error}") from None
    if listed:
        return listed
    has_gpu_board = any(device.kind not in ("nic", "bridge", "accelerator") for device in hardware.bus)
    for candidates in _candidates(config):
        known = next((profile for profile in candidates if profile.name == last), None)
        if known and not hardware.gpu_ids:
            return known
        fitting = [p for p in candidates if p.name == config.default_profile or _fits(p, hardware, last)]
        if fitting and has_gpu_board:
            # A node can lose GPUs but not gain them: the smallest profile that is large enough.
            least = max([len(hardware.gpu_ids), *(p.gpus for p in fitting if p.name == last)])
            return min(fitting, key=lambda p: (p.gpus < least, abs(p.gpus - least), not p.match_nics))
    return Profile()


def _candidates(config: Config) -> Iterable[list[Profile]]:
    """From the most particular to the least."""
    parents = {profile.extends.lower() for profile in config.profiles.values()}
    unlisted = [p for p in config.profiles.values() if not p.hosts and p.name != config.default_profile]
    yield [p for p in unlisted if _has_match(p)]
    if config.default_profile == "auto":
        shipped = (resolve(name, {}, "profile") for name in shipped_names())
        yield [profile for profile in shipped if profile.match_product]
    elif config.default_profile:
        yield [config.profiles[config.default_profile]]
    yield [p for p in unlisted if not _has_match(p) and p.name not in parents]


def _has_match(profile: Profile) -> bool:
    return bool(profile.match_gpu or profile.match_product or profile.match_nics)


def _fits(profile: Profile, hardware: Hardware, last: str) -> bool:
    wanted_ids = {wanted.lower().removeprefix("0x") for wanted in profile.match_gpu}
    if wanted_ids and hardware.gpu_ids and wanted_ids.isdisjoint(hardware.gpu_ids):
        return False
    globs = profile.match_product
    if globs and not any(fnmatchcase(hardware.product.lower(), glob.lower()) for glob in globs):
        return False
    needed_nics = {} if profile.name == last else profile.match_nics
    return all(hardware.count_nics().get(layer, 0) >= least for layer, least in needed_nics.items())
