"""Reading IMEX, the daemon through which the nodes of a rack map each other's GPU memory."""

import re
import time

from slurm_gpucheck.model.snapshot import Host, Snapshot
from slurm_gpucheck.probes import processes
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.locations import find_program, rooted
from slurm_gpucheck.vendors.registry import ReadRequest

DAEMON, TOOL = "nvidia-imex", "nvidia-imex-ctl"
CHANNELS = "/dev/nvidia-caps-imex-channels"
_CONFIG = "/etc/nvidia-imex/config.cfg"
_TOOL_SECONDS = 5.0
_LONGEST_FILE = 1 << 20


def read(node: Snapshot, request: ReadRequest) -> Host:
    """A prolog and an epilog only look for a daemon that must run. The tool is too slow for them."""
    host = node.host._replace(imex_channels=len(sysfs.names(rooted(CHANNELS))))
    is_thorough = node.phase not in ("prolog", "epilog")
    if not is_thorough and request.profile.imex != "always":
        return host
    pid = processes.find(DAEMON, int(request.notes.get("imex", 0)))
    request.notes["imex"] = pid
    host = host._replace(imex_daemon=pid)
    if not (pid and is_thorough and find_program(TOOL) and _takes_commands()):
        return host
    child = Child(_ask_the_tool)
    for table, problem in child.messages(min(request.deadline, time.monotonic() + _TOOL_SECONDS + 1)):
        return host._replace(imex_table=table, imex_problem=problem, addresses=_own_addresses())
    return host._replace(imex_problem=f"{TOOL} gave no answer")


def _takes_commands() -> bool:
    config = sysfs.text(rooted(_CONFIG), _LONGEST_FILE) or ""
    return not re.search(r"^\s*IMEX_CMD_ENABLED\s*=\s*0\b", config, re.MULTILINE)


def _ask_the_tool(send: Send) -> None:
    from slurm_gpucheck.probes import programs

    try:
        done = programs.run([TOOL, "-N"], _TOOL_SECONDS)  # -n would never end
    except OSError as error:
        send(("", f"{TOOL}: {error}"))
        return
    if "Node #" in done.output:
        send((done.output, ""))
    else:
        send(("", f"{TOOL} said: {done.first_line[:160] or 'nothing'}"))


def _own_addresses() -> tuple[str, ...]:
    """Older versions of the tool do not mark which node is this one."""
    routes = sysfs.text(rooted("/proc/net/fib_trie"), _LONGEST_FILE) or ""
    interfaces = sysfs.text(rooted("/proc/net/if_inet6"), _LONGEST_FILE) or ""
    version_4 = re.findall(r"-- (\S+)\n\s*/32 host LOCAL", routes)
    digits = re.findall(r"^[0-9a-f]{32}", interfaces, re.MULTILINE)
    version_6 = [":".join(re.findall("....", address)) for address in digits]
    return tuple(dict.fromkeys([*version_4, *version_6]))
