"""Removing process names from the kernel's messages. A user chooses that name, and it may hold any text."""

import re

# The kernel keeps 15 bytes of a name, and logs an odd byte as an escape such as \xc3.
_NAME = r"(?:\\x[0-9a-f]{2}|(?!\\x[0-9a-f]{2}).){0,15}"
# How the driver's own text begins. Each is too long to leave room in a name for more words after it.
_DRIVERS_TEXT = (
    r", (?:Ch [0-9a-f]{8}|channel 0x[0-9a-f]{8}|GPU has fallen off|Timeout (?:after|waiting)"
    r"|Graphics (?:SM|Exception)|NVLink: fatal|An uncorrectable|Row Remapper:)"
)
# Where the name ends, from the surest guess to the safest.
_NAME_FORMS = (
    rf"{_NAME}(?={_DRIVERS_TEXT})",
    rf".*?(?={_DRIVERS_TEXT})",
    rf"{_NAME}(?=, |$)",  # before unknown text: up to the last comma that could follow a name
    r".*",
)
_PROCESS_NAME = re.compile(rf"\bname=(?:{'|'.join(_NAME_FORMS)})", re.DOTALL)
# The kernel's own messages give NAME:PID, for a lockup and for a process that met bad memory.
_NAME_BEFORE_PID = re.compile(r"(stuck for \d+s! \[|: Killing |: Sending SIGBUS to ).*(:\d+)", re.DOTALL)


def without_process_names(text: str) -> str:
    return _PROCESS_NAME.sub("name=(removed)", _NAME_BEFORE_PID.sub(r"\1(removed)\2", text))
