"""The NCCL settings that a job on this node would get."""

import os
import re
from collections.abc import Mapping

from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted

MULTI_NODE_NVLINK = "NCCL_MNNVL_ENABLE"
_FILES = ("/etc/nccl.conf", "/etc/environment")
_LOGGING = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET"}  # shows a fall back to sockets


def in_effect(profile_env: Mapping[str, str]) -> dict[str, str]:
    """Each NCCL_ variable. The environment beats the profile, which beats the system's files."""
    files = "\n".join(sysfs.text(rooted(path), 1 << 16) or "" for path in _FILES)
    settings = {**dict(re.findall(r"(?m)^\s*(NCCL_\w+)=(\S*)", files)), **profile_env, **os.environ}
    return {name: value for name, value in settings.items() if name.startswith("NCCL_")}


def environment(profile_env: Mapping[str, str]) -> dict[str, str]:
    """For a test. The caller's variables win, but the profile's libraries, such as a plugin, come first."""
    env = {**profile_env, **os.environ, **_LOGGING}
    if MULTI_NODE_NVLINK in profile_env:  # it decides which way between two nodes is under test
        env[MULTI_NODE_NVLINK] = profile_env[MULTI_NODE_NVLINK]
    folders = [source.get("LD_LIBRARY_PATH") for source in (profile_env, os.environ)]
    if any(folders):
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    return env
