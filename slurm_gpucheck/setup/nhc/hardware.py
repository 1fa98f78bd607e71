"""NHC's checks of hardware, firmware and the network."""

from slurm_gpucheck.setup.nhc.call import Call, converts, optional, size, whole
from slurm_gpucheck.setup.nhc.shell import NotCarriedError

_MEMORY = {"physmem": "", "swap": "swap", "mem": "both"}  # a part of a check's name -> the rule's `of`


@converts("check_hw_cpuinfo")
def cpus(call: Call) -> None:
    sockets, cores, threads = map(optional, call.positional(3))
    call.add("cpu", sockets=sockets, cores=cores, threads=threads)


@converts(*(f"check_hw_{kind}" for kind in _MEMORY))
def memory_size(call: Call) -> None:
    least, most, tolerance = map(size, call.positional(3))
    of = _MEMORY[call.name.removeprefix("check_hw_")]
    call.add("memory", of=of, min_total=least, max_total=most, tolerance=tolerance)


@converts(*(f"check_hw_{kind}_free" for kind in _MEMORY))
def memory_free(call: Call) -> None:
    of = _MEMORY[call.name.split("_")[2]]
    if of != "swap":
        call.note("NHC counts files in tmpfs as free memory; we use the kernel's MemAvailable")
    call.add("memory", of=of, min_free=size(call.positional(1)[0]))


@converts("check_hw_ib")
def rdma_port(call: Call) -> None:
    rate, name = call.positional(2)
    if not name:
        call.note("as in NHC, any one port at this rate or more will do; a profile from `learn` expects each")
    call.add("port", name=name, rate_gbits=float(rate) if rate.count(".") == 1 else optional(rate))


@converts("check_hw_eth", "check_hw_gm")
def interface(call: Call) -> None:
    call.note("as in NHC, the link may be down, though we warn if it was up; `up = true` asks for a link")
    call.add("interface", name=call.positional(1)[0], up=False)


@converts("check_hw_mcelog")
def machine_checks(call: Call) -> None:
    call.note(
        "NHC passes where mcelog is not running; we read the kernel's EDAC counters and its log instead"
    )
    call.add("dimm", max_corrected_per_day=whole(call.look_up("MCELOG_MAX_CORRECTED_RATE") or "9"))


@converts("check_nv_healthmon", "check_nvsmi_healthmon")
def gpu_health(call: Call) -> None:
    call.note("the built-in GPU checks do this")


@converts("check_dmi_data_match", "check_dmi_raw_data_match")
def dmi(call: Call) -> None:
    is_raw = "raw" in call.name
    if not is_raw:
        call.parse_options("!h:nt:")
    is_negated = call.has("!n")
    if call.arguments[:1] == ["!"]:
        is_negated, call.arguments = True, call.arguments[1:]
    line = " ".join(call.arguments)
    if line.startswith("!"):
        call.note("in NHC any other line satisfies a negated pattern; here no line may fit it")
        is_negated, line = not is_negated, line[1:]
    call.add(
        "dmi",
        line=line,
        type=call.option("t"),
        handles=[whole(handle) for handle in call.option("h").split()],
        raw=is_raw or None,
        present=False if is_negated else None,
    )


@converts("check_net_socket")
def socket(call: Call) -> None:
    call.parse_options("!0ad:l:n:p:r:s:t:u:e:E:")
    if call.has("eE"):
        call.note("the action is not carried over: no check changes the node")
    letters = {
        "protocol": "p",
        "local": "l",
        "remote": "r",
        "state": "s",
        "type": "t",
        "user": "u",
        "program": "d",
    }
    patterns = {key: call.option(letter) for key, letter in letters.items()}
    if any(patterns.values()):
        call.add("socket", **patterns, present=False if call.has("!") else None)


@converts("check_moab_sched", "check_moab_rm", "check_moab_torque")
def moab(call: Call) -> None:
    raise NotCarriedError("it checks Moab or TORQUE, which a Slurm node does not run; leave it out")
