"""NHC's checks of processes and load."""

import re

from slurm_gpucheck.model.patterns import literal
from slurm_gpucheck.setup.nhc.call import Call, converts, optional, size, whole
from slurm_gpucheck.setup.nhc.shell import NotCarriedError, arithmetic

_NOTHING_IS_KILLED = "the stop, kill or action is not carried over: the check only reports the process"
_SHARES = {"": "limit", "HW_SOCKETS": "per_socket", "HW_CORES": "per_core", "HW_THREADS": "per_thread"}


@converts("check_ps_service")
def service(call: Call) -> None:
    call.parse_options("0E:SVcd:e:fkm:rsu:v")
    name = call.option("d") or " ".join(call.arguments)
    is_forbidden = call.has("skE")
    if is_forbidden:
        call.note(_NOTHING_IS_KILLED)
    elif call.has("Srce"):
        call.note("the restart is not carried over: put `Restart=on-failure` in the service's systemd unit")
    pattern = {"command_line" if call.has("f") else "program": call.option("m") or f"*{name}"}
    call.add("daemon", name=name, **pattern, user=call.option("u"), running=False if is_forbidden else None)


@converts("check_ps_daemon", "check_ps_blacklist")
def daemon(call: Call) -> None:
    name, user, arguments = call.positional(3)
    words = f"{name} {arguments}".strip()
    if call.name == "check_ps_daemon":
        call.add("daemon", name=name, command_line=f"*{words}*", user=literal(user))
    else:
        call.add("daemon", name=name, command_line=f"*{words}*", user=user, running=False)


@converts("check_ps_loadavg")
def load(call: Call) -> None:
    for minutes, limit in zip((1, 5, 15), call.arguments, strict=False):
        if limit:
            shares = arithmetic(limit, call.look_up)
            call.add("load", minutes=minutes, **{_SHARES[key]: share for key, share in shares.items()})


@converts("check_ps_cpu", "check_ps_mem", "check_ps_physmem", "check_ps_time")
def usage(call: Call) -> None:
    call.parse_options("0AKae:fklm:r:su:")
    (limit,) = call.positional(1)
    if not limit:
        raise NotCarriedError("it gives no limit, so NHC refuses it too; correct the line")
    if call.has("Kekr"):
        call.note(_NOTHING_IS_KILLED)
    keys: dict[str, object] = {"command_line" if call.has("f") else "program": call.option("m")}
    if call.name == "check_ps_cpu":
        keys["max_cpu_percent"] = whole(limit.removesuffix("%"))
    elif call.name == "check_ps_time":
        minutes, _, seconds = re.sub("[sS]", "", limit).lower().rpartition("m")
        keys["max_cpu_seconds"] = 60 * whole(minutes or "0") + whole(seconds or "0")
    else:
        keys["max_virtual" if call.name == "check_ps_mem" else "max_resident"] = size(limit)
    call.add("user_process", **keys, user=call.option("u"), system_users=call.has("A") or None)


def _severity_of(call: Call, actions: list[str]) -> str | None:
    """NHC's actions run in turn, up to `ignore`. Only `die` fails."""
    if "ignore" in actions:
        actions = actions[: actions.index("ignore") + 1]
    if "kill" in actions:
        call.note(_NOTHING_IS_KILLED)
    return None if not actions or "die" in actions else "warn"


@converts("check_ps_unauth_users", "check_ps_userproc_lineage")
def strays(call: Call) -> None:
    call.parse_options("c:u:n:p:")
    allowed = re.findall(r"[\w.-]+", " ".join([call.look_up("NHC_AUTH_USERS") or "", *call.every("un")]))
    call.add(
        "user_process",
        belongs_to="job-owner" if "unauth" in call.name else "job",
        except_users=allowed,
        except_programs=[literal(program) for program in " ".join(call.every("c")).split()],
        severity=_severity_of(call, " ".join(call.arguments).split()),
    )


@converts("check_ps_kswapd")
def kswapd(call: Call) -> None:
    seconds, ratio = map(optional, call.positional(2))
    severity = _severity_of(call, " ".join(call.arguments[2:]).split())
    call.add("kswapd", max_cpu_seconds=seconds, max_ratio=ratio, severity=severity)
