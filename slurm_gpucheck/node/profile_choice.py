"""Which profile a node gets: by host list, else by its hardware, else the site's default."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import Profile, for_host, resolve, shipped_names
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.snapshot import PciDevice


def choose(
    config: Config,
    node: str,
    bus: Iterable[PciDevice],
    product: str,
    last: str = "",
    host_lists: dict[str, bool] | None = None,
) -> Profile:
    """`last` names the node's last profile: losing GPUs must not turn it into a smaller kind of node."""
    try:
        listed = for_host(config.profiles, node, host_lists)
    except ConfigError as error:
        raise ConfigError(f"{config.path}: {error}") from None
    if listed:
        return listed
    nvidia = [device for device in bus if device.kind in ("gpu", "nvswitch")]
    gpu_ids = [device.device_id for device in nvidia if device.kind == "gpu"]
    for candidates in _candidates(config):
        if not gpu_ids and (known := next((p for p in candidates if p.name == last), None)):
            return known
        fitting = [p for p in candidates if nvidia and _fits(p, gpu_ids, product, config.default_profile)]
        if fitting:
            # A node can lose GPUs but not gain them: the smallest profile that is large enough.
            least = max([len(gpu_ids), *(p.gpus for p in fitting if p.name == last)])
            return min(fitting, key=lambda p: (p.gpus < least, abs(p.gpus - least)))
    return Profile()


def _candidates(config: Config) -> Iterable[list[Profile]]:
    """From the most particular to the least."""
    parents = {profile.extends.lower() for profile in config.profiles.values()}
    unlisted = [p for p in config.profiles.values() if not p.hosts and p.name != config.default_profile]
    yield [p for p in unlisted if _has_match(p)]
    if config.default_profile == "auto":
        yield [p for name in shipped_names() if (p := resolve(name, {}, "profile")).match_product]
    elif config.default_profile:
        yield [config.profiles[config.default_profile]]
    yield [p for p in unlisted if not _has_match(p) and p.name not in parents]


def _has_match(profile: Profile) -> bool:
    return bool(profile.match_gpu or profile.match_product)


def _fits(profile: Profile, gpu_ids: list[str], product: str, default: str) -> bool:
    if profile.name == default:
        return True
    wanted_ids = {wanted.lower().removeprefix("0x") for wanted in profile.match_gpu}
    right_gpu = not wanted_ids or not gpu_ids or not wanted_ids.isdisjoint(gpu_ids)
    return right_gpu and any(fnmatchcase(product.lower(), p.lower()) for p in profile.match_product or "*")
