"""What a node remembers between checks, and how that is read back from JSON."""

from typing import Any, NamedTuple

from slurm_gpucheck.model.host import BmcRecord, Drive
from slurm_gpucheck.model.last_healthy import HealthyGpu, HealthyPort, LastHealthy
from slurm_gpucheck.model.results import GpuIdentity
from slurm_gpucheck.model.snapshot import KernelEvent, Rise
from slurm_gpucheck.probes.gres_conf import GresGpus

# These counters start at zero with the boot, and one is too many: they are never forgotten, only forgiven.
LATCHED_COUNTERS = ("/aer_fatal", "/ue_count")


class JobRecord(NamedTuple):
    gpus: tuple[int, ...]
    ended: bool = False
    counters: dict[str, int] = {}  # those above zero at its prolog
    known: tuple[str, ...] = ()  # what its prolog already found
    seen: float = 0.0  # the uptime of its prolog, or of the last check that saw a step of it


class NodeState:
    """Its attributes are the keys of state.json. Bad data raises one of state.DAMAGED."""

    def __init__(self, data: dict[str, Any], boot_id: str) -> None:
        self.boot_id = boot_id
        self.profile = str(data.get("profile", ""))
        self.host_lists = {hosts: bool(has) for hosts, has in data.get("host_lists", {}).items()}
        self.last_healthy = _last_healthy(*data["last_healthy"]) if data.get("last_healthy") else None
        self.drives = [Drive(*_converted(Drive, row)) for row in data.get("drives", ())]
        self.drives_product = str(data.get("drives_product", ""))
        self.bmc_cursor = None if data.get("bmc_cursor") is None else str(data["bmc_cursor"])
        self.bmc_faults = [BmcRecord(*map(str, row)) for row in data.get("bmc_faults", ())]
        self.slow_faults = [str(check) for check in data.get("slow_faults", ())]  # failed when last read

        if data and data["boot_id"] != boot_id:  # all the rest starts afresh with each boot
            data = {}
        self.saved_at = float(data.get("saved_at", 0))  # on the monotonic clock
        # These three are sequence numbers of the kernel's log.
        self.cursor = None if data.get("cursor") is None else int(data["cursor"])
        self.forgiven_to = int(data.get("forgiven_to", -1))  # by a release
        self.reset_at = int(data.get("reset_at", -1))  # GPU events up to here were cured by a reset
        self.repaired = bool(data.get("repaired"))  # latched counters no longer count from zero
        self.was_damaged = bool(data.get("was_damaged"))  # so latched faults may have been lost
        self.runtime_in_doubt = bool(data.get("runtime_in_doubt"))  # CUDA did not start when last tried
        self.events = [_event(*row) for row in data.get("events", ())]
        self.counters = {key: (int(n), float(at)) for key, (n, at) in data.get("counters", {}).items()}
        self.rises = {
            key: [Rise(float(start), float(end), int(amount)) for start, end, amount in rises]
            for key, rises in data.get("rises", {}).items()
        }
        self.streaks = {key: int(length) for key, length in data.get("streaks", {}).items()}
        self.jobs = {job: _job(*row) for job, row in data.get("jobs", {}).items()}
        self.cards = {at: GpuIdentity(*map(str, row)) for at, row in data.get("cards", {}).items()}
        self.vendor_notes = {key: float(value) for key, value in data.get("vendor_notes", {}).items()}
        self.daemons = {rule: (int(pid), str(who)) for rule, (pid, who) in data.get("daemons", {}).items()}
        self.cpus = {  # by the list of online CPUs
            online: {what: int(n) for what, n in counts.items()}
            for online, counts in data.get("cpus", {}).items()
        }
        self.links_seen_up = [str(name) for name in data.get("links_seen_up", ())]
        self.waiting = {process: float(since) for process, since in data.get("waiting", {}).items()}
        self.media_errors = {  # by drive: at the first reading and at the last
            drive: (int(first), int(last)) for drive, (first, last) in data.get("media_errors", {}).items()
        }
        self.gres = {
            key: GresGpus(tuple(map(int, minors)), bool(autodetect))
            for key, (minors, autodetect) in data.get("gres", {}).items()
        }

    def latched(self) -> tuple[object, ...]:
        """What could not be learnt again from the machine. It seldom changes."""
        return (
            [event.key for event in self.events],
            [key for key in self.rises if key.endswith(LATCHED_COUNTERS)],
            (self.forgiven_to, self.reset_at, self.repaired, self.was_damaged),
            (self.profile, self.last_healthy),
            (list(self.drives), self.bmc_cursor, list(self.bmc_faults)),
        )


def _event(*row: Any) -> KernelEvent:
    """`fresh` and `pid` hold only for the check that read the event."""
    stored = KernelEvent(*row)
    return KernelEvent(
        str(stored.kind),
        str(stored.address),
        int(stored.code),
        str(stored.variant),
        str(stored.line),
        float(stored.first),
        float(stored.last),
        int(stored.times),
        job=str(stored.job) if stored.job else None,
        sequence=int(stored.sequence),
    )


def _job(gpus: list[Any], ended: Any, counters: dict[str, Any], known: list[Any], seen: Any = 0) -> JobRecord:
    numbers = {key: int(value) for key, value in counters.items()}
    return JobRecord(tuple(map(int, gpus)), bool(ended), numbers, tuple(map(str, known)), float(seen))


def _last_healthy(product: Any, gpus: Any, ports: Any, fabric_manager: Any, modules: Any) -> LastHealthy:
    return LastHealthy(
        str(product),
        tuple(HealthyGpu(*_converted(HealthyGpu, row)) for row in gpus),
        tuple(HealthyPort(*_converted(HealthyPort, row)) for row in ports),
        bool(fabric_manager),
        tuple(map(str, modules)),
    )


def _converted(record: type, row: list[Any]) -> list[Any]:
    """For a record whose fields are all of plain types. An earlier release's row may lack the last ones."""
    return [kind(value) for kind, value in zip(record.__annotations__.values(), row, strict=False)]
