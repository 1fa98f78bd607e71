"""One reading of the host around the GPUs. What no rule or check asked for is left empty."""

from typing import NamedTuple


class Mount(NamedTuple):
    source: str
    path: str
    type: str
    options: str


class Space(NamedTuple):
    """Of the file system that holds a path. Bytes and inodes."""

    size: int
    used: int
    free: int  # for users, without root's reserve
    inodes: int
    free_inodes: int
    is_mount_point: bool = True


class Unmet(NamedTuple):
    """A rule that searches files, processes or a program's output, and that did not hold."""

    check: str
    subject: str
    text: str
    severity: str = "fail"  # or warn, or unknown


class Drive(NamedTuple):
    """A local NVMe drive."""

    name: str
    address: str = ""
    serial: str = ""
    state: str = "live"  # as the kernel words it, or `gone` for one that the node used to have
    mirrored: bool = False  # its array can do without it


class Smart(NamedTuple):
    critical_warning: int
    spare_percent: int = 100
    spare_threshold: int = 0
    used_percent: int = 0
    media_errors: int = 0
    new_media_errors: int = 0  # since the first reading of this boot
    media_errors_rose: bool = False  # since the reading before


class BmcRecord(NamedTuple):
    """A sensor that shows trouble, or an entry of the event log."""

    sensor: str
    text: str
    state: str = ""  # of a sensor: ok, nc, cr or nr, perhaps after l or u


class HostReading(NamedTuple):
    hostname: str = ""
    mounts: dict[str, Mount] = {}  # by the path that a rule names
    space: dict[str, Space] = {}  # the same
    memory: dict[str, int] = {}  # /proc/meminfo, in bytes
    cpus: dict[str, int] = {}  # the numbers of each socket, core and thread
    load: tuple[float, ...] = ()
    links: dict[str, str] = {}  # interface -> up, down, missing, or `went down` in this boot
    port_rates: dict[str, float] | None = None  # "device:port" -> Gb/s, or 0 if it is not active
    stuck: dict[str, float] = {}  # a process in state D -> for how many seconds it has not run
    unmet: tuple[Unmet, ...] = ()
    drives: tuple[Drive, ...] = ()
    smart: dict[str, Smart] = {}  # by the drive's name
    sensors: tuple[BmcRecord, ...] = ()
    bmc_events: tuple[BmcRecord, ...] = ()  # those that are new, and the latched faults
    gpu_health: tuple[str, ...] = ()  # what `dcgmi health` says: the overall word, then its details
    problems: dict[str, str] = {}  # check -> why its reading is missing
