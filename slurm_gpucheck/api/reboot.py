"""The rolling reboot."""

import time

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.api.orders import Hosts, Overruling, named_nodes, recorded, who
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.drain import rolling_reboot
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.reason import MAINTENANCE
from slurm_gpucheck.system.hostlist import fold


def reboot(
    nodes: Hosts, *, at_once: int = 1, stop_after: int = 2, why: str = "", config: Config | None = None
) -> Overruling:
    """Has the sweeper drain, reboot and test nodes, `at_once` at a time, until `stop_after` have failed."""
    if at_once < 1 or stop_after < 1:
        raise GpucheckError("at_once and stop_after must be at least 1")
    config = config or load_config()
    slurm = connect(config)
    chosen = named_nodes(slurm, nodes)
    if running := rolling_reboot.current(slurm.reservations()):
        raise GpucheckError(
            f"a rolling reboot of {fold(running.nodes)} is under way; `gpucheck reboot --cancel` ends it"
        )
    if not slurm.site_config().text("RebootProgram"):
        raise GpucheckError("Slurm cannot reboot a node: set RebootProgram in slurm.conf")
    names = tuple(node.name for node in chosen)
    rolling_reboot.begin(slurm, rolling_reboot.Plan(names, names, at_once, stop_after))
    notices = []
    if out := [node.name for node in chosen if node.out_of_service]:
        notices.append(f"{fold(out)}: out of service, and rebooted only if back before the others are done")
    limit = config.section(SweeperSettings).max_rebooting
    if at_once > limit:
        notices.append(f"[sweeper] max_rebooting lets only {limit} of those {at_once} nodes boot at once")
    text = f"the sweeper drains, reboots and tests {at_once} at a time, and stops if {stop_after} fail"
    return _recorded(Overruling(Kind.MAINTENANCE, text, who(), why, names, notices=tuple(notices)))


def cancel_reboot(*, why: str = "", config: Config | None = None) -> Overruling:
    """No more nodes begin. Those that are drained for it are still rebooted and tested."""
    slurm = connect(config or load_config())
    plan = rolling_reboot.current(slurm.reservations())
    if plan is None:
        raise GpucheckError("no rolling reboot is under way")
    rolling_reboot.end(slurm)
    progress = rolling_reboot.progress(plan, {node.name: node for node in slurm.nodes(plan.nodes)})
    text = "the rolling reboot is cancelled"
    if progress.under_way:
        text += f"; {fold(progress.under_way)} will still be finished"
    if not_begun := progress.waiting + progress.left_out:
        text += f"; not rebooted: {fold(not_begun)}"
    return _recorded(Overruling(Kind.MAINTENANCE, text, who(), why, tuple(plan.nodes)))


def _recorded(result: Overruling) -> Overruling:
    message = ": ".join(filter(None, (fold(result.nodes), result.message, result.why)))
    return recorded(result, [Event(time.time(), "", result.done, message, MAINTENANCE, actor=result.by)])
