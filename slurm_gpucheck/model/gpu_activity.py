"""What a GPU did over a few seconds. A figure that the GPU does not offer is None."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class GpuActivity:
    number: int  # as the vendor's library counts for this process
    address: str = ""
    uuid: str = ""
    memory_by_pid: dict[int, int] = field(default_factory=dict)  # bytes that each process holds
    is_shared: bool = False  # by several processes
    has_strangers: bool = False  # another job uses it too, so the figures are not one job's
    busy_percent: float | None = None  # time with any kernel running, a waiting collective's too
    memory_percent: float | None = None  # time in which its memory was read or written
    watts: float | None = None
    limit_watts: float | None = None
    clock_mhz: float | None = None
    sm_percent: float | None = None  # this and the next two are from GPM, on Hopper and later
    tensor_percent: float | None = None
    dram_percent: float | None = None
    link_rate: float | None = None  # bytes a second to and from other GPUs
    link_name: str = "NVLink"  # of those links
    throttled: str = ""  # what held its clocks down for most of the time, other than the power cap
    fault: str = ""  # such as "has fallen off the bus"


@dataclass(frozen=True)
class ActivityReport:
    """One vendor's GPUs on a node."""

    gpus: tuple[GpuActivity, ...] = ()
    problem: str = ""  # why they could not be read
    driver_is_silent: bool = False
