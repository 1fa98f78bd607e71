"""NHC's checks that run a program, and lines that are plain shell. They become site commands."""

import os
import re

from slurm_gpucheck.setup.nhc.call import COMMAND, Call, converts, optional, whole
from slurm_gpucheck.setup.nhc.shell import NotCarriedError

_MOST_SECONDS = 15  # what a hook can give a command
_DEFAULT_SECONDS = 5
_DIE = (
    'die() { shift; echo "$*"; exit 1; }; log() { :; }; dbg() { :; }; '  # NHC's helpers, for a line of shell
)
_CHANGES_THE_NODE = re.compile(
    r"""(?:^|[;&|(`]|\bthen|\belse|\bdo|\bsudo)\s*(?:\S*/)?(?:
    (?:systemctl|service)\b[^;&|]*\b(?:start|stop|restart|reload|try-restart|enable|disable|kill|reset-failed)
    |init\.d/\S+\s+(?:start|stop|restart)|scontrol\s+(?:update|reboot)|sysctl\s+-w|mount\s+(?:-[aot]|/)
    |umount|rm|rmdir|mv|cp|mkdir|touch|chmod|chown|ln|kill|pkill|killall|reboot|shutdown|modprobe|rmmod|tee
    )(?:\s|$)""",
    re.VERBOSE,
)
_WRITES_A_FILE = re.compile(r">>?\s*(?!/dev/null|&|>|\s)")
_NO_CHECK = (
    "echo",
    "printf",
    "log",
    "dbg",
    "vlog",
    "syslog",
    "logger",
    "sleep",
    "true",
    ":",
    "cd",
    "set",
    "ulimit",
)
# Words in the name of a site's function, and which of our checks is likely to do its work.
_HINTS = {
    "xid": "the `xid` check reads Xids",
    "gpu_count": "`gpus` in a profile gives the number of GPUs",
    "pcie": "`pcie_width` in a profile covers PCIe links",
    "retired|remap|ecc|nvlink|throttl": "the built-in GPU checks cover this",
    "nvme": "`nvme-drive` and [[host.nvme]] cover NVMe drives",
    "flap|_ber": "`port-flaps` and `port-errors` watch the links",
    "ipoib": "[[host.interface]] asks for an interface that is up",
    "_bw|reduce|ccl|diag": "the sweeper's deep checks measure this",
}


def _add(
    call: Call, command: list[str], seconds: int, code: int = 0, output: list[str] | None = None
) -> None:
    if command[:1] == ["sudo"] and command[1:] and not command[1].startswith("-"):
        command = command[1:]
        call.note("sudo is left out, as hooks run as root")
    if not command:
        return
    if _CHANGES_THE_NODE.search(
        command[-1].removeprefix(_DIE) if command[0] == "bash" else " ".join(command)
    ):
        raise NotCarriedError(
            "it changes the node, which no check may do; move it to a systemd unit or timer"
        )
    if seconds > _MOST_SECONDS:
        call.note(f"a hook gives a command {_MOST_SECONDS} s, and past that it is unknown")
    call.add(
        COMMAND,
        command=command,
        env=call.exported(),
        phases=["periodic"],
        pass_codes=[code],
        output=output,
        timeout_seconds=min(seconds, _MOST_SECONDS),
        on_timeout="fail" if seconds <= _MOST_SECONDS else None,
    )


def _split(call: Call, text: str) -> list[str]:
    if re.search(r"""[|;&<>'"`$]""", text):
        call.note("NHC passes a command's pipes and quotes to it as plain words; we give them to bash")
        return ["bash", "-c", text]
    return text.split()


@converts("check_cmd_output", "check_cmd_status", "check_cmd_dmesg")
def command(call: Call) -> None:
    call.parse_options("C:M:O:e:m:r:t:")
    words = ["dmesg"] if call.name == "check_cmd_dmesg" else call.arguments
    if call.option("e"):
        words = _split(call, call.option("e"))
    elif len(words) == 1 and " " in words[0]:
        call.note("NHC takes the quoted command for one program's name; we split it into words")
        words = _split(call, words[0])
    seconds = optional(call.option("t")) or _DEFAULT_SECONDS
    _add(call, words, seconds, optional(call.option("r")) or 0, call.every("m"))


@converts("check_net_ping")
def ping(call: Call) -> None:
    call.parse_options("I:W:c:i:s:t:w:")
    given = {"c": "1", "t": "2", "w": "1"} | {flag: call.option(flag) for flag in "IWcistw" if call.has(flag)}
    options = [word for flag, value in given.items() for word in (f"-{flag}", value)]
    for target in call.arguments:
        _add(call, ["ping", "-q", "-n", *options, target], whole(given["w"]) + 2)


def other(call: Call) -> None:
    """A line that calls no check of NHC's."""
    name = call.name
    if name in _NO_CHECK:
        raise NotCarriedError("it checks nothing; leave it out")
    if name in (".", "source"):
        raise NotCarriedError("it reads another script; run that script's checks as a [commands.NAME]")
    if name == "die":
        raise NotCarriedError("it drains these nodes whatever their state; use `gpucheck hold` for that")
    if "_" in name and "/" not in name:
        hints = [f"{hint}, or else " for words, hint in _HINTS.items() if re.search(words, name)]
        advice = "".join(hints[:1]) + "run it from a script as a [commands.NAME]"
        raise NotCarriedError(f"{name:.60} is your own function, which NHC does not ship; {advice}")
    _add(call, [name, *call.arguments], _MOST_SECONDS)


def shell_line(call: Call, line: str) -> bool:
    """Hands bash a line that needs it. False if that calls a function, sets a variable or writes a file."""
    calls_a_function = re.search(r"(?:^|[;&|(!]|\bthen|\belse|\bif|\bdo)\s*[a-zA-Z]\w*_\w*(?:[\s;(]|$)", line)
    if calls_a_function or re.match(r"export |function |\w+=", line) or _WRITES_A_FILE.search(line):
        return False
    if os.path.basename(line.split()[0]) in _NO_CHECK:
        return False
    _add(
        call, ["bash", "-c", _DIE + line if re.search(r"\b(?:die|log|dbg)\b", line) else line], _MOST_SECONDS
    )
    for name in re.findall(r"\$\{?(\w+)", line):
        value = call.look_up(name)
        if value is not None:
            call.tables[-1].keys.setdefault("env", {})[name] = value
        elif (
            not name.isdecimal()
            and name != "HOSTNAME"
            and not re.search(rf"\b{name}=|for {name} |{name}:?-", line)
        ):
            raise NotCarriedError(
                f"this file gives ${name} no fixed value; set it in the file, and import again"
            )
    return True
