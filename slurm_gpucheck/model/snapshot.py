"""One reading of a node. None means that the machine does not offer the value."""

from typing import NamedTuple

from slurm_gpucheck.model.gpu_states import (
    ClockReason,
    ComputeMode,
    DriverFault,
    FabricFault,
    FabricState,
    GpuTrouble,
    Recovery,
)
from slurm_gpucheck.model.host import HostReading
from slurm_gpucheck.model.last_healthy import LastHealthy
from slurm_gpucheck.model.results import Action, Finding, GpuIdentity

RAS_COUNTERS = "ras/"  # starts the names of those of Gpu.counters whose rises a GPU reset forgives


class Xgmi(NamedTuple):
    """A GPU's direct links to the node's other GPUs, on AMD's boards."""

    hive: str = ""  # the group of GPUs that it has joined; empty for none
    found: int | None = None  # the links that the driver found when it loaded
    up: int | None = None  # how many links are up now
    down: tuple[int, ...] = ()  # the numbers of those that are down
    width: int | None = None  # lanes
    gbits: int | None = None  # of each lane

    @property
    def working(self) -> int | None:
        return self.found if self.up is None else self.up


class Gpu(NamedTuple):
    number: int  # the driver's index, which a cgroup renumbers: give tools the UUID or the address
    address: str = ""  # as sysfs spells it; empty if neither the driver nor the bus tells
    errors: dict[str, int] = {}  # call -> the vendor's error code; checks read `trouble`
    complete: bool = True  # False if time ran out before all was read
    name: str | None = None
    uuid: str | None = None
    serial: str | None = None
    minor: int | None = None
    persistence: bool | None = None
    ecc_mode: bool | None = None
    mig_mode: bool | None = None
    ecc_corrected: int | None = None  # volatile
    ecc_uncorrected: int | None = None  # volatile
    sram_exceeded: bool | None = None
    rows_corrected: int | None = None
    rows_uncorrected: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retired_pages: int | None = None
    retirement_pending: bool | None = None
    repair_pending: bool | None = None
    unrepairable: bool | None = None
    recovery_action: Recovery | None = None
    temperature: int | None = None
    slowdown_temperature: int | None = None
    memory_temperature: int | None = None
    memory_temperature_limit: int | None = None
    margin: int | None = None  # degrees left before the GPU slows itself
    clock_reasons: ClockReason | None = None
    power_limit: float | None = None  # watts
    power_default: float | None = None
    pcie_width: int | None = None
    pcie_generation: int | None = None  # only where it does not fall when idle
    pcie_replays: int | None = None
    nvlinks: tuple[bool, ...] = ()  # by link: up (asleep counts) or not
    nvlink_errors: dict[str, int] = {}  # by kind, over all links
    fabric_state: FabricState | None = None
    fabric_status: int | None = None  # the vendor's code; checks read `fabric_faults`
    fabric_health: int | None = None  # the same
    fabric_summary: int | None = None  # the same
    fabric_faults: tuple[FabricFault, ...] = ()  # the worst first
    trouble: GpuTrouble | None = None
    trouble_detail: str = ""
    compute_mode: ComputeMode | None = None
    power_saving: bool | None = None  # it idles so deeply that its PCIe link may narrow
    unowned_bytes: int | None = None  # in use, by neither the driver nor a listed process
    vendor: str = ""  # its folder in vendors/
    shares_host_memory: bool = False  # the host's kernel may keep pages of its own in this GPU
    pids: tuple[int, ...] = ()
    skimmed: bool = False  # a prolog left out its slow readings, as it is not given to the job
    counters: dict[str, int] = {}  # the vendor's own error counts; `Snapshot.increase` gives their rises
    throttled: dict[str, float] = {}  # by cause: the share of the time since the last check, 0 to 1
    xgmi: Xgmi | None = None
    unretired_pages: int | None = None  # bad pages that the driver failed to take out of use
    retired_pages_limit: int | None = None  # where the driver has its own
    compute_partition: str | None = None  # such as SPX or CPX
    memory_partition: str | None = None  # such as NPS1
    partitions: tuple[int, ...] = ()  # the device file number of each part; empty for a whole GPU
    compute_units: int | None = None  # over all of its parts
    tool_ids: tuple[int, ...] = ()  # what its vendor's tools call it, or each of its parts
    in_rack: bool = False  # its NVLinks end at switches that a whole rack shares
    domain: str = ""  # CLUSTER-UUID.CLIQUE; GPUs of two nodes use NVLink only if they have the same
    nvlinks_last_down: tuple[float, ...] = ()  # by link: the uptime when it was last seen down, or 0
    bit_error_rates: dict[str, float] = {}  # by kind, of its worst NVLink
    worst_links: dict[str, int] = {}  # by kind of error, the link that has most
    c2c_links: tuple[bool, ...] | None = None  # to its CPU, by link: up or not
    memory_node: int | None = None  # the NUMA node that is its memory
    place: dict[str, str] = {}  # in its rack: chassis, slot, tray and module
    # Read only for an inventory, never in a hook:
    vbios: str | None = None
    inforom: str | None = None
    part_number: str | None = None
    memory_bytes: int | None = None
    compute_capability: str | None = None
    lifetime_corrected: int | None = None
    lifetime_uncorrected: int | None = None

    @property
    def label(self) -> str:
        return f"GPU{self.number}"


class Driver(NamedTuple):
    """How the GPUs' driver answered as a whole."""

    init_error: int | None = None  # the vendor's code; checks read `fault`
    hung_call: str | None = None  # silent past the limit
    hung_gpu: int | None = None
    problem: str | None = None  # why the reading is missing or partial, through no fault of the node
    gpu_count: int | None = None
    version: str | None = None  # of the kernel module
    cuda: int | None = None  # the newest CUDA that it runs, such as 13000; only in an inventory
    fault: DriverFault | None = None
    fault_detail: str = ""
    vendor: str = "GPU"  # for messages, such as NVIDIA
    library: str = "the driver"  # for messages, such as NVML


class Runtime(NamedTuple):
    """What happened when the library that jobs compute with was really started."""

    name: str  # such as CUDA
    gpu_count: int | None = None
    fault: str | None = None  # why no job can use it
    action: Action = Action.NONE
    problem: str | None = None  # why it could not be tried, through no fault of the node


class PciDevice(NamedTuple):
    address: str
    kind: str  # gpu, nvswitch, nic, bridge (above one of those), or accelerator (of an unknown kind)
    device_id: str = ""  # such as 2330; an accelerator's has its vendor's first, as in 1da3:1020
    excluded: bool = False  # a GPU that another driver has, or that its own leaves alone
    hidden: bool = False  # a GPU that a job's cgroup or a container keeps from this process
    aer: dict[str, int] = {}  # correctable, nonfatal, fatal
    acs_redirect: bool | None = None
    minor: int | None = None  # of a GPU that the driver's library does not show
    vendor: str = ""  # its folder in vendors/
    drives_a_display: bool = False
    outside_container: bool = False  # hidden, and not by a cgroup: it has no device file here
    partitions: tuple[int, ...] = ()  # as Gpu.partitions, of a hidden GPU


class Port(NamedTuple):
    device: str
    number: int = 1
    state: str | None = None  # ACTIVE, DOWN, INIT...
    physical_state: str | None = None
    link_layer: str | None = None  # infiniband, ethernet or efa
    rate: float | None = None  # Gb/s
    address: str | None = None
    pcie_width: int | None = None
    netdev: str | None = None
    routable_gid: bool | None = None  # Ethernet ports only
    counters: dict[str, int] = {}
    firmware: str | None = None  # only in an inventory
    pcie_generation: int | None = None
    mtu: int | None = None  # Ethernet ports only
    management: bool = False  # it manages the node's own GPU switches, and carries no job's traffic
    virtual_function: bool = False  # of a card in this host; these come and go with jobs

    @property
    def name(self) -> str:
        return self.device if self.number == 1 else f"{self.device}:{self.number}"

    @property
    def location(self) -> str:
        """What stays when names change: the PCI address, then `/N` for a port other than 1."""
        if not self.address:
            return self.name
        return self.address if self.number == 1 else f"{self.address}/{self.number}"

    @property
    def is_active(self) -> bool:
        return self.state in ("ACTIVE", "ACTIVE_DEFER") and self.physical_state in ("LinkUp", None)


class Interface(NamedTuple):
    name: str
    present: bool = True
    up: bool = False
    carrier_changes: int | None = None
    members: dict[str, bool] = {}  # of a bond: up or not


class Network(NamedTuple):
    ports: tuple[Port, ...] = ()
    interfaces: tuple[Interface, ...] = ()
    problem: str | None = None
    adapters: dict[str, int] = {}  # NICs on the PCI bus, by link layer; only in an inventory


class Host(NamedTuple):
    product: str = ""
    kernel: str = ""
    modules: tuple[str, ...] = ()  # those that are loaded, of the GPU driver's and the profile's
    job_modules: tuple[str, ...] = ()  # the GPU driver's modules that a job in a container cannot load
    open_driver: bool | None = None
    gpudirect: tuple[str, ...] = ()  # the ways in which NICs can reach GPU memory: peermem, dmabuf
    fabric_manager: int | None = None  # its pid; 0 if it is not running; None if none is needed
    edac: dict[str, int] = {}  # such as mc0/ue_count
    mounts: dict[str, str] = {}  # required path -> ok, missing, hung or an error's text
    chassis_serial: str = ""  # only root may read it
    memory_in_gpus: dict[str, int] = {}  # the part of each figure of /proc/meminfo that is in GPUs, in bytes
    imex_daemon: int | None = None  # its pid; 0 if it is not running; None if it was not looked for
    imex_channels: int | None = None
    imex_table: str = ""  # what its tool prints of the domain
    imex_problem: str = ""  # why there is no table
    addresses: tuple[str, ...] = ()  # the node's own, read with that table


class Process(NamedTuple):
    """A process that the driver lists on a GPU."""

    pid: int
    name: str | None = None  # None if /proc does not show it
    uid: int | None = None
    cgroup: str = ""
    job: str | None = None
    job_alive: bool | None = None


class KernelEvent(NamedTuple):
    """Like kernel records about one device, in this boot and since its last verified repair."""

    kind: str  # that of its LogShape, such as xid or aer
    address: str  # of PCI, or another name of the device
    code: int = 0
    variant: str = ""  # what in the text changes its meaning, such as fatal or nonfatal
    line: str = ""  # the first one
    first: float = 0.0  # uptime
    last: float = 0.0
    times: int = 1
    fresh: int = 0  # how many no earlier check has seen
    pid: int | None = None
    job: str | None = None  # the job that had the GPU
    sequence: int = -1  # of the last record

    @property
    def key(self) -> tuple[str, str, int, str]:
        return self.kind, self.address, self.code, self.variant


class KernelLog(NamedTuple):
    events: tuple[KernelEvent, ...] = ()
    lost: int = 0  # records overwritten since the last check, before we read them
    problem: str | None = None


class Job(NamedTuple):
    id: str
    gpus: tuple[int, ...] = ()  # Slurm's indices
    changes: dict[str, int] = {}  # at its epilog: how far each counter rose since its prolog
    just_ended: bool = False  # this is its epilog, and its prolog was seen


class SlurmOrder(NamedTuple):
    """The GPUs as Slurm numbers them."""

    addresses: tuple[str, ...] = ()  # by Slurm's index, so once for each partition; empty under MIG
    certain: bool = True  # False for a guess, on the strength of which no GPU may be loaded


class Rise(NamedTuple):
    """A counter went up between two readings, given as uptimes."""

    start: float
    end: float
    amount: int


class WrongResult(NamedTuple):
    """What a deep check once found. The node keeps it until a person's release."""

    check: str
    message: str
    action: Action = Action.INSPECT
    time: float = 0.0
    device: str = ""  # the address of the card, if one is to blame
    uuid: str = ""  # of that card


class Snapshot(NamedTuple):
    node: str
    phase: str  # prolog, epilog, periodic or deep
    boot_id: str = ""
    uptime: float = 0.0
    driver: Driver = Driver()
    gpus: tuple[Gpu, ...] = ()
    pci: tuple[PciDevice, ...] = ()
    network: Network = Network()
    host: Host = Host()
    processes: tuple[Process, ...] = ()
    kernel: KernelLog = KernelLog()
    job: Job | None = None
    commands: tuple[Finding, ...] = ()  # what the site's commands said
    rises: dict[str, tuple[Rise, ...]] = {}  # by "device/counter", from the node's state
    cards: tuple[GpuIdentity, ...] = ()  # all that this boot has seen: a dead GPU no longer tells its serial
    slurm_order: SlurmOrder | None = None
    running_jobs: tuple[Job, ...] = ()  # those whose prolog has run here, and whose epilog has not
    runtime: Runtime | None = None  # None if it was not started
    last_healthy: LastHealthy = LastHealthy()
    system: HostReading = HostReading()
    unknown_accelerators: tuple[PciDevice, ...] = ()
    wrong_results: tuple[WrongResult, ...] = ()

    @property
    def gpus_on_bus(self) -> tuple[PciDevice, ...]:
        """The GPUs that jobs are meant to use, whether or not their driver shows them."""
        return tuple(device for device in self.pci if device.kind == "gpu" and not device.excluded)

    @property
    def host_memory(self) -> dict[str, int]:
        """The figures of /proc/meminfo, without the GPU memory that Linux counts in them on a superchip."""
        in_gpus = self.host.memory_in_gpus
        return {name: max(0, size - in_gpus.get(name, 0)) for name, size in self.system.memory.items()}

    @property
    def domain(self) -> str:
        """The NVLink domain that most of its GPUs are in. Empty for none."""
        domains = [gpu.domain for gpu in self.gpus if gpu.domain]
        return max(domains, key=domains.count, default="")

    def increase(self, device: str, counter: str, window: float) -> float:
        """How far a counter rose in the last `window` seconds. A rise that began earlier counts in part."""
        since, total = self.uptime - window, 0.0
        for start, end, amount in self.rises.get(f"{device}/{counter}", ()):
            if start >= since:
                total += amount
            elif end >= since:
                total += amount * (end - since) / (end - start)
        return total

    def gpus_of(self, indices: tuple[int, ...]) -> tuple[Gpu, ...]:
        """The GPUs with these indices of Slurm's."""
        order = self.slurm_order.addresses if self.slurm_order else sorted(gpu.address for gpu in self.gpus)
        addresses = {address for index, address in enumerate(order) if index in indices}
        return tuple(gpu for gpu in self.gpus if gpu.address in addresses)

    def jobs_on(self, gpu: Gpu) -> set[str]:
        """The running jobs that were given this GPU, or that have a process on it."""
        given = {job.id for job in self.running_jobs if gpu in self.gpus_of(job.gpus)}
        on_it = (process for process in self.processes if process.pid in gpu.pids)
        return given | {process.job for process in on_it if process.job and process.job_alive is not False}

    def is_in_use(self, gpu: Gpu) -> bool:
        """Whether a running job has this GPU. The job whose prolog or epilog this is does not count."""
        return any(self.job is None or job != self.job.id for job in self.jobs_on(gpu))

    def gpu_at(self, address: str) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.address == address), None)
