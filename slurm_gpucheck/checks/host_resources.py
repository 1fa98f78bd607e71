"""The host's CPUs, memory, load, processes, links, clock and firmware."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.host_findings import broken, is_idle, searched, unread
from slurm_gpucheck.config import host as rules
from slurm_gpucheck.config.amounts import amount, in_bytes
from slurm_gpucheck.config.host import of_kind

_DAY = 86_400
_NEARLY_ALL = 0.85
_AVERAGES = (1, 5, 15)
_KINDS_OF_MEMORY = {"ram": "memory", "swap": "swap", "both": "memory and swap"}


@check("host-cpus")
def host_cpus(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The node has as many sockets, cores and threads as its rule says."""
    for rule in of_kind(profile.host_rules, rules.CpuRule):
        wanted = {"sockets": rule.sockets, "cores": rule.cores, "threads": rule.threads}
        odd = [
            f"{n} {what}, expected {wanted[what]}"
            for what, n in node.system.cpus.items()
            if wanted[what] not in (0, n)
        ]
        if odd:
            yield broken(rule.severity, None, f"CPUs: {odd[0]}", Action.CONFIG)


def _total_and_free(memory: dict[str, int], of: str) -> tuple[int, int]:
    uncached = sum(memory.get(name, 0) for name in ("MemFree", "Buffers", "Cached"))
    ram = memory.get("MemTotal", 0), memory.get("MemAvailable", uncached)
    swap = memory.get("SwapTotal", 0), memory.get("SwapFree", 0)
    return {"ram": ram, "swap": swap, "both": (ram[0] + swap[0], ram[1] + swap[1])}[of]


def _memory_rules(node: Snapshot, profile: Profile) -> Iterator[tuple[rules.MemoryRule, int, int]]:
    """GPU memory that Linux counts as its own is left out, unless the rule's size plainly includes it."""
    for rule in of_kind(profile.host_rules, rules.MemoryRule) if node.system.memory else ():
        counts_gpus = amount(rule.min_total or "0") > _NEARLY_ALL * node.system.memory.get("MemTotal", 0)
        yield rule, *_total_and_free(node.system.memory if counts_gpus else node.host_memory, rule.of)


@check("memory-size")
def memory_size(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The node has as much memory and swap as its rules say. A dead DIMM shows here."""
    for rule, total, _ in _memory_rules(node, profile):
        tolerance = amount(rule.tolerance or "0", total)
        has = f"{in_bytes(total)} of {_KINDS_OF_MEMORY[rule.of]}"
        if rule.min_total and total + tolerance < amount(rule.min_total):
            action = Action.INSPECT if rule.of == "ram" else Action.CONFIG
            yield broken(
                rule.severity, None, f"{has}, expected at least {in_bytes(amount(rule.min_total))}", action
            )
        elif rule.max_total and total - tolerance > amount(rule.max_total):
            text = f"{has}, expected at most {in_bytes(amount(rule.max_total))}"
            yield broken(rule.severity, None, text, Action.CONFIG)


@check("memory-free")
def memory_free(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """As much memory and swap is free as the rules say."""
    for rule, total, free in _memory_rules(node, profile):
        if rule.min_free and free < amount(rule.min_free, total):
            text = (
                f"{in_bytes(free)} of {_KINDS_OF_MEMORY[rule.of]} is free, expected at least {rule.min_free}"
            )
            yield broken(rule.severity, None, text)


@check("memory-idle", sustained=True)
def memory_idle(
    node: Snapshot,
    profile: Profile,
    *,
    warn_percent: int = setting(50, "With no rule, less available memory warns. Our choice.", most=100),
) -> Iterator[Finding]:
    """A node with no job can give its memory to the next one. Periodic."""
    memory = node.host_memory
    if node.phase in ("prolog", "epilog") or not is_idle(node) or not memory:
        return

    def shortage(free: int, total: int) -> str:
        shared = f", {in_bytes(memory['Shmem'])} is in tmpfs" if memory.get("Shmem", 0) > total / 10 else ""
        return f"only {in_bytes(free)} of {in_bytes(total)} is available with no job running{shared}"

    asked = [found for found in _memory_rules(node, profile) if found[0].min_free_when_idle]
    for rule, total, free in asked:
        if free < amount(rule.min_free_when_idle, total):
            yield broken(rule.severity, _KINDS_OF_MEMORY[rule.of], shortage(free, total))
    total, free = _total_and_free(memory, "ram")
    if not asked and free + memory.get("Hugetlb", 0) < total * warn_percent / 100:
        yield warn("memory", shortage(free, total), Action.RECHECK)


@check("dimm-errors")
def dimm_errors(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No memory controller has corrected more errors in a day than its rule allows."""
    for rule in of_kind(profile.host_rules, rules.DimmRule):
        for controller in dict.fromkeys(key.partition("/")[0] for key in node.host.edac):
            count = node.increase(controller, "ce_count", _DAY)
            if count > rule.max_corrected_per_day:
                text = (
                    f"corrected host memory errors: {count:,.0f} in 24 h, limit {rule.max_corrected_per_day}"
                )
                yield broken(rule.severity, controller, text, Action.INSPECT)


@check("host-load")
def host_load(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The load averages are below their rules' limits. Behind a hung mount, a high load only warns."""
    cpus = node.system.cpus
    for rule in of_kind(profile.host_rules, rules.LoadRule) if node.system.load else ():
        shares = {"sockets": rule.per_socket, "cores": rule.per_core, "threads": rule.per_thread}
        limit = rule.limit + sum(share * cpus.get(what, 0) for what, share in shares.items())
        load = node.system.load[_AVERAGES.index(rule.minutes)]
        if 0 < limit <= load:
            severity = "warn" if "hung" in node.host.mounts.values() else rule.severity
            yield broken(severity, None, f"the load over {rule.minutes} min is {load:g}, limit {limit:g}")


@check("stuck-process")
def stuck_process(
    node: Snapshot,
    profile: Profile,
    *,
    warn_seconds: float = setting(120.0, "As the kernel's own limit for a hung task."),
    fail_seconds: float = setting(0.0, "On an idle node, this long fails. 0: never."),
) -> Iterator[Finding]:
    """No process stays in state D without ever running. Periodic."""
    stuck = {process: seconds for process, seconds in node.system.stuck.items() if seconds >= warn_seconds}
    if stuck:
        process, seconds = max(stuck.items(), key=lambda item: item[1])
        others = f", as have {len(stuck) - 1} more" if len(stuck) > 1 else ""
        text = f"process {process} has been stuck in the kernel for {seconds:,.0f} s{others}"
        is_a_fault = 0 < fail_seconds <= seconds and is_idle(node) and "hung" not in node.host.mounts.values()
        yield (fail if is_a_fault else warn)(None, text, Action.REBOOT)


@check("host-daemon", settles=True, flickers=True)
def host_daemon(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The daemons that rules name are running, and those that they forbid are not."""
    return searched(node, "host-daemon", "the list of processes")


@check("host-unit", settles=True)
def host_unit(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The systemd units that rules name are active. Periodic."""
    return searched(node, "host-unit", "the state of systemd's units")


@check("host-socket", settles=True, flickers=True)
def host_socket(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The sockets that rules name are there, and those that they forbid are not. Periodic."""
    return searched(node, "host-socket", "the list of sockets")


@check("host-user-process", flickers=True)
def host_user_process(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Users' processes belong to jobs, and keep to their rules' limits. Nothing is killed. Periodic."""
    return searched(node, "host-user-process", "the list of processes")


@check("host-kswapd")
def host_kswapd(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No NUMA node has had to reclaim far more memory than the others. Periodic."""
    return searched(node, "host-kswapd", "the list of processes", Action.REBOOT)


@check("host-clock", settles=True)
def host_clock(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """With a rule, the clock is synchronised: MUNGE refuses a node whose clock has drifted. Periodic."""
    return searched(node, "host-clock", "the clock's state")


@check("host-dmi")
def host_dmi(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The firmware's tables have the lines that rules name, such as a BIOS version. Periodic."""
    return searched(node, "host-dmi", "the DMI table", Action.CONFIG)


@check("host-interface", settles=True, flickers=True)
def host_interface(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The network interfaces that rules name are there, and up."""
    for rule in of_kind(profile.host_rules, rules.InterfaceRule):
        state = node.system.links.get(rule.name, "up")
        if state == "missing":
            yield broken(rule.severity, rule.name, "is missing")
        elif state != "up" and rule.up:
            yield broken(rule.severity, rule.name, "is down")
        elif state == "went down":
            yield warn(rule.name, "is down, and was up earlier in this boot", Action.RECHECK)


@check("host-port", settles=True, flickers=True)
def host_port(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The RDMA ports that rules name are active, at their rate."""
    yield from unread(node, "host-port", "the state of the RDMA ports")
    rates = node.system.port_rates
    if rates is None:
        return
    for rule in of_kind(profile.host_rules, rules.PortRule):
        fitting = [rate for port, rate in rates.items() if rule.name in ("", port, port.partition(":")[0])]
        best, subject = max(fitting, default=0), rule.name.removesuffix(":1") or "the best RDMA port"
        if not fitting:
            yield broken(rule.severity, rule.name.removesuffix(":1") or "RDMA port", "is missing")
        elif not best:
            yield broken(rule.severity, subject, "is not active")
        elif best < rule.rate_gbits:
            text = f"runs at {best:g} Gb/s, expected {rule.rate_gbits:g}"
            yield broken(rule.severity, subject, text, Action.INSPECT)
