"""The `[[host.KIND]]` tables: rules about the host around the GPUs."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, TypeVar

from slurm_gpucheck.config.amounts import amount
from slurm_gpucheck.config.schema import entries, setting
from slurm_gpucheck.config.scope import Scoped, verify_patterns
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.text import suggestion

FILE_TESTS = (
    "exists", "file", "directory", "link", "block-device", "character-device", "pipe", "socket", "readable",
    "writable", "executable", "not-empty", "sticky", "setuid", "setgid", "modified-since-read",
)  # fmt: skip


class Rule(Scoped):
    table = "host.KIND"
    # A subclass lists which of its keys must be given, are patterns and are amounts.
    required: ClassVar[tuple[str, ...]] = ()
    patterns: ClassVar[tuple[str, ...]] = ()
    amounts: ClassVar[tuple[str, ...]] = ()

    severity: str = setting("fail", "What a broken rule gives.", choices=("fail", "warn"))

    def verify(self, where: str) -> None:
        super().verify(where)
        values = vars(self)
        for key in self.required:
            if not values[key]:
                raise ConfigError(f"{where}.{key} is missing")
        if not values.get("path", "/").startswith("/") or "\0" in values.get("path", ""):
            raise ConfigError(f"{where}.path must be an absolute path, not {values['path']!r:.60}")
        for key in self.patterns:
            verify_patterns([values[key]] if isinstance(values[key], str) else values[key], f"{where}.{key}")
        for key in self.amounts:
            try:
                amount(values[key] or "0")
            except ValueError:
                given = f"{values[key]!r:.40}"
                raise ConfigError(f'{where}.{key} must be like "1000", "20G" or "5%", not {given}') from None


class MountRule(Rule):
    table, required, patterns = "host.mount", ("path",), ("type", "source", "options")

    path: str = setting("", "A mount point, which must answer. An automount is woken.")
    type: tuple[str, ...] = setting((), "Patterns for its type.")
    source: tuple[str, ...] = setting((), "Patterns for its device or server.")
    options: tuple[str, ...] = setting((), "Patterns for its options, as one text with commas.")
    access: str = setting("any", "How it must be mounted.", choices=("any", "rw", "ro"))


class SpaceRule(Rule):
    table, required = "host.space", ("path",)
    amounts = (
        "min_free", "max_used", "min_size", "max_size",
        "min_free_inodes", "max_used_inodes", "min_inodes", "max_inodes",
    )  # fmt: skip

    path: str = setting("", "A folder, or the device of a mount. A node that lacks it passes.")
    if_mount_point: bool = setting(
        False, "Where the path is no mount point, fail only if its file system is also over 99% full."
    )
    min_free: str = setting("", "Less free space fails.")
    max_used: str = setting("", "This much used space fails.")
    min_size: str = setting("", "A smaller file system fails.")
    max_size: str = setting("", "A larger one fails.")
    min_free_inodes: str = setting("", "Fewer free inodes fail.")
    max_used_inodes: str = setting("", "This many used inodes fail.")
    min_inodes: str = setting("", "Fewer inodes in all fail.")
    max_inodes: str = setting("", "More fail.")


class FileRule(Rule):
    table, required, patterns = "host.file", ("path",), ("lines",)

    path: str = setting("", "A file, folder or device, which must exist.")
    tests: tuple[str, ...] = setting((), "What must be true of it.", choices=FILE_TESTS)
    negate: bool = setting(False, "Fail if it exists and all its `tests` are true, and else pass.")
    lines: tuple[str, ...] = setting((), "Each pattern must fit a line, and a negated one none.")
    owner: str = setting("", "A user's name or number.")
    group: str = setting("", "A group's name or number.")
    mode: int = setting(-1, "Its exact permissions, such as `0o644`.", least=-1, most=0o7777)
    mode_includes: int = setting(0, "Permission bits that it must have.", most=0o7777)
    major: int = setting(-1, "A device's major number.", least=-1)
    minor: int = setting(-1, "A device's minor number.", least=-1)
    device: int = setting(-1, "The number of the device that holds it.", least=-1)
    newer_than_seconds: int = setting(0, "It was changed within this time.")
    older_than_seconds: int = setting(0, "It was not changed within this time.")
    age_by: str = setting("mtime", "The time stamp for those two.", choices=("mtime", "ctime"))


class DaemonRule(Rule):
    table, required, patterns = "host.daemon", ("name",), ("program", "command_line", "user")

    name: str = setting("", "The name of its program, without the folder.")
    program: str = setting("", "In place of the name: a pattern for the first word of its command line.")
    command_line: str = setting("", "In place of the name: a pattern for the whole of it.")
    user: str = setting("", "A pattern for its user's name or number.")
    running: bool = setting(True, "`false`: it must not be running.")


class UnitRule(Rule):
    table, required = "host.unit", ("name",)

    name: str = setting("", "A systemd unit, which must be active.")


class SocketRule(Rule):
    table, patterns = "host.socket", ("protocol", "local", "remote", "state", "type", "user", "program")

    protocol: str = setting("", "A pattern for `tcp`, `udp` or `unix`.")
    local: str = setting("", "A pattern for `ADDRESS:PORT`, or for a path.")
    remote: str = setting("", "The same for the far end.")
    state: str = setting("", "A pattern for `LISTEN`, `ESTABLISHED` and so on.")
    type: str = setting("", "A pattern for `STREAM`, `DGRAM` or `SEQPACKET`.")
    user: str = setting("", "A pattern for its process's user.")
    program: str = setting("", "A pattern for its process's name.")
    present: bool = setting(True, "`false`: there must be no such socket.")


class UserProcessRule(Rule):
    table, patterns = "host.user_process", ("program", "command_line", "user", "except_programs")
    amounts = ("max_resident", "max_virtual")

    program: str = setting("", "Only processes whose first word fits this pattern.")
    command_line: str = setting("", "Only those whose command line fits this one.")
    user: str = setting("", "Only those whose user fits this one.")
    system_users: bool = setting(False, "Whether users with numbers below 1000 count too.")
    except_users: tuple[str, ...] = setting((), "Names or numbers of users who do not count.")
    except_programs: tuple[str, ...] = setting((), "Patterns for programs that do not count.")
    belongs_to: str = setting(
        "anything",
        "`job`: each must be part of a Slurm job. `job-owner`: its user must have a job here.",
        choices=("anything", "job", "job-owner"),
    )
    max_cpu_percent: float = setting(0.0, "This share of a CPU, over its life, fails.")
    max_cpu_seconds: float = setting(0.0, "This much CPU time fails.")
    max_resident: str = setting("", "This much resident memory fails.")
    max_virtual: str = setting("", "This much virtual memory fails.")


class CpuRule(Rule):
    table = "host.cpu"

    sockets: int = setting(0, "The exact number. Where /proc/cpuinfo names no socket, each CPU is one.")
    cores: int = setting(0, "The same, for the whole node.")
    threads: int = setting(0, "The same.")


class MemoryRule(Rule):
    table, amounts = "host.memory", ("min_total", "max_total", "tolerance", "min_free", "min_free_when_idle")

    of: str = setting("ram", "What is counted.", choices=("ram", "swap", "both"))
    min_total: str = setting("", "Less fails.")
    max_total: str = setting("", "More fails.")
    tolerance: str = setting("", "How far the total may miss those two.")
    min_free: str = setting("", "Less fails. Caches that the kernel can drop count as free.")
    min_free_when_idle: str = setting("", "The same, on a node with no job.")


class DimmRule(Rule):
    table = "host.dimm"

    max_corrected_per_day: int = setting(9, "More corrected errors on one memory controller fail.")


class KswapdRule(Rule):
    table = "host.kswapd"

    max_cpu_seconds: float = setting(1_800_000.0, "More CPU time in one NUMA node's kswapd fails.")
    max_ratio: float = setting(100.0, "So does this many times another's, once it is over a minute.")


class LoadRule(Rule):
    table = "host.load"

    minutes: int = setting(1, "Which average: 1, 5 or 15.")
    limit: float = setting(0.0, "A load that reaches this, plus the next three, fails.", least=-1e6)
    per_socket: float = setting(0.0, "Added to the limit for each socket.")
    per_core: float = setting(0.0, "For each core.")
    per_thread: float = setting(0.0, "For each thread.")

    def verify(self, where: str) -> None:
        super().verify(where)
        if self.minutes not in (1, 5, 15):
            raise ConfigError(f"{where}.minutes must be 1, 5 or 15, not {self.minutes}")
        if self.limit <= 0 and not (self.per_socket or self.per_core or self.per_thread):
            raise ConfigError(f"{where}.limit is missing")


class InterfaceRule(Rule):
    table, required, patterns = "host.interface", ("name",), ("name",)

    name: str = setting("", "A pattern. Some network interface must fit it.")
    up: bool = setting(True, "`false`: its link may be down, which warns if it was up in this boot.")


class PortRule(Rule):
    table = "host.port"

    name: str = setting("", "An RDMA port that must be active, such as `mlx5_0:1`. Empty: any one.")
    rate_gbits: float = setting(0.0, "Its least rate, Gb/s.")


class NvmeRule(Rule):
    table, required = "host.nvme", ("count",)

    count: int = setting(0, "The least number of local NVMe drives.")


class ClockRule(Rule):
    table = "host.clock"


class DmiRule(Rule):
    table, required, patterns = "host.dmi", ("line",), ("line",)

    line: str = setting("", "A pattern for a line of dmidecode's, as `BIOS Information: Version: 2.1`.")
    type: str = setting("", "Only records of this type, by its name or number.")
    handles: tuple[int, ...] = setting((), "Only the records with these handles.", item=int)
    raw: bool = setting(False, "Match dmidecode's lines as it prints them, with no headings in front.")
    present: bool = setting(True, "`false`: no line may fit.")


KINDS = {kind.table.removeprefix("host."): kind for kind in Rule.__subclasses__()}
R = TypeVar("R", bound=Rule)


def parse_rules(tables: Any, where: str) -> Iterator[Rule]:
    for kind, given in entries(tables, where):
        if kind not in KINDS:
            key = f"{where}.{kind}"
            raise ConfigError(f"unknown key {key!r:.80}; {suggestion(kind, list(KINDS))}")
        for number, table in enumerate(given if isinstance(given, list) else [given], 1):
            yield KINDS[kind](table, f"{where}.{kind}[{number}]")


def of_kind(rules: Iterable[Rule], kind: type[R]) -> list[R]:
    return [rule for rule in rules if isinstance(rule, kind)]
