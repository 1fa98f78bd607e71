"""What a node remembers of its host from one check to the next."""

from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node.host_reading import THOROUGH_PHASES
from slurm_gpucheck.node.state_format import NodeState
from slurm_gpucheck.probes import nvme


def keep_what_was_learnt(memory: NodeState, earlier: NodeState, phase: str) -> None:
    """`earlier` is the copy of the state that this check read the host with, outside the lock."""
    memory.daemons, memory.cpus = earlier.daemons, earlier.cpus
    memory.links_seen_up = earlier.links_seen_up
    if phase in THOROUGH_PHASES:
        memory.waiting = earlier.waiting


def track_host(memory: NodeState, node: Snapshot) -> Snapshot:
    """Adds the drives that the node has lost, and the BMC's faults that nobody has released."""
    if memory.drives_product != node.host.product:  # a cloud node may come back as another type
        memory.drives_product, memory.drives = node.host.product, []
    drives = node.system.drives
    places = {drive.address or drive.name for drive in drives}
    absent = [drive for drive in memory.drives if (drive.address or drive.name) not in places]
    in_other_use = [drive for drive in absent if nvme.is_with_another_driver(drive)]
    # Counted, because a replacement may sit elsewhere.
    lacking = max(0, len(memory.drives) - len(drives) - len(in_other_use))
    gone = [drive._replace(state="gone") for drive in absent if drive not in in_other_use][:lacking]
    memory.drives = [*(drive._replace(state="live") for drive in drives), *gone]
    return node._replace(
        system=node.system._replace(drives=(*drives, *gone), bmc_events=tuple(memory.bmc_faults))
    )
