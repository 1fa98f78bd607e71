"""The reports of NCCL's RAS service, in text and in JSON, and the versions that a query can crash."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# RAS came with 2.24. From 2.26 to the latest that we have read, 2.30.7, a query can crash the job: NCCL's
# bug reports 1669, 1718, 1762 and 2346. The last is open, so later versions count as unsafe too.
_FIRST_VERSION, _FIRST_UNSAFE_VERSION = (2, 24), (2, 26)
_VERSION = re.compile(r"NCCL version (\d+\.\d+\.\d+)")
_PROCESS = r"GPUs? [\d,]+(?: \(NVML [\d,]+\))? managed by process (?P<pid>\d+) on node (?P<address>\S+)"
_MISSING = re.compile(r"Process (?P<pid>\d+) on node (?P<address>\S+) managing")
_RANK = re.compile(rf"Rank (?P<rank>\d+) (?:has launched up to operation (?P<count>\d+) )?-- {_PROCESS}")
_GROUP = re.compile(r"\d+ ranks have (?:launched up to operation (\d+)|not launched)")
_NOT_LAUNCHED = re.compile(r"has not launched any operations ")
_COMMUNICATOR = re.compile(r"^#\d+-\d+ \((\w+)\) (\w+)", re.MULTILINE)
_MISSING_COMMA = re.compile(r'("nvml_dev": -?\d+)(\s+"status")')  # in 2.28.7 and 2.28.9


@dataclass(frozen=True, order=True)
class RasProcess:
    address: str
    pid: int
    rank: int | None = None  # within one communicator, which is the global rank only in the world's
    launched: int | None = None  # collectives, of the type in which it is behind


@dataclass(frozen=True)
class RasReport:
    version: str = ""
    missing: tuple[RasProcess, ...] = ()  # they do not answer RAS
    behind: tuple[RasProcess, ...] = ()  # they have launched fewer collectives, and no one holds them up

    @property
    def culprits(self) -> tuple[RasProcess, ...]:
        return self.missing or self.behind

    @property
    def finding(self) -> str:
        return "it does not answer NCCL RAS" if self.missing else "NCCL RAS finds it a collective behind"

    @property
    def text(self) -> str:
        pids = ", ".join(str(process.pid) for process in self.culprits[:8])
        if self.missing:
            return f"NCCL RAS gets no answer from process {pids}."
        if self.behind:
            return f"NCCL RAS finds that process {pids} has launched fewer collectives than its peers."
        return "NCCL RAS finds no rank missing or behind."

    def confirmed_by(self, second: "RasReport") -> "RasReport":
        """Healthy jobs differ in their counts too, so only what a second query finds unchanged counts."""
        missing = {(process.address, process.pid) for process in second.missing}
        return RasReport(
            self.version,
            tuple(process for process in self.missing if (process.address, process.pid) in missing),
            tuple(process for process in self.behind if process in second.behind),
        )


def has_ras(version: str) -> bool:
    """A version that cannot be read may have it."""
    numbers = _numbers(version)
    return numbers is None or numbers >= _FIRST_VERSION


def is_safe_to_query(version: str) -> bool:
    numbers = _numbers(version)
    return numbers is not None and _FIRST_VERSION <= numbers < _FIRST_UNSAFE_VERSION


def _numbers(version: str) -> tuple[int, int] | None:
    found = re.match(r"(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else None


def parse(report: str) -> RasReport:
    """Raises ValueError, KeyError or TypeError if it is no report."""
    if report.lstrip().startswith("{"):
        return _from_json(json.loads(_MISSING_COMMA.sub(r"\1,\2", report)))
    version = _VERSION.search(report)
    if version is None or "Job summary" not in report:
        raise ValueError("not a report of NCCL RAS")
    return _from_text(version[1], report)


Counts = list[tuple[int, list[RasProcess]]]  # of one type of collective: each count, with those named for it


def _from_json(report: dict[str, Any]) -> RasReport:
    missing, mismatches = [], []
    for communicator in report["communicators"]:
        missing += [_json_process(rank) for rank in communicator.get("missing_ranks", ())]
        ranks = communicator["ranks"]
        for kind in {kind for rank in ranks for kind in rank["collective_counts"]}:
            counts = [int(rank["collective_counts"][kind]) for rank in ranks]
            if len(set(counts)) > 1:
                mismatches.append([(n, [_json_process(r, n)]) for n, r in zip(counts, ranks, strict=True)])
    return RasReport(str(report["nccl_version"]), _distinct(missing), _held_up_by_no_one(mismatches))


def _json_process(rank: dict[str, Any], launched: int | None = None) -> RasProcess:
    return RasProcess(str(rank["host"]), int(rank["pid"]), int(rank["rank"]), launched)


def _from_text(version: str, report: str) -> RasReport:
    missing = [RasProcess(found["address"], int(found["pid"])) for found in _MISSING.finditer(report)]
    mismatches: list[Counts] = []
    parts = _COMMUNICATOR.split(report)[1:]
    for problem, section in zip(parts[1::3], parts[2::3], strict=True):
        if problem == "INCOMPLETE":
            missing[:0] = [_text_process(found) for found in _RANK.finditer(section.partition("\n\n")[0])]
        elif problem == "MISMATCH":
            blocks = section.split("Communicator ranks have different")
            mismatches += [list(_text_counts(block)) for block in blocks if "operation counts" in block]
    return RasReport(version, _distinct(missing), _held_up_by_no_one(mismatches))


def _text_counts(block: str) -> Iterator[tuple[int, list[RasProcess]]]:
    group_count = 0
    for line in _NOT_LAUNCHED.sub("has launched up to operation 0 ", block).splitlines():
        if group := _GROUP.search(line):
            group_count = int(group[1] or 0)
            yield group_count, []
        elif found := _RANK.search(line):
            count = int(found["count"] or group_count)
            yield count, [_text_process(found, count)]


def _text_process(found: re.Match[str], launched: int | None = None) -> RasProcess:
    return RasProcess(found["address"], int(found["pid"]), int(found["rank"]), launched)


def _held_up_by_no_one(mismatches: list[Counts]) -> tuple[RasProcess, ...]:
    """A rank that is ahead in one communicator waits there, which explains why it is behind in another."""
    behind: list[RasProcess] = []
    waiting: set[tuple[str, int]] = set()
    for counts in filter(None, mismatches):
        highest = max(count for count, _ in counts)
        for count, processes in counts:
            if count < highest:
                behind += processes
            else:
                waiting.update((process.address, process.pid) for process in processes)
    return _distinct([process for process in behind if (process.address, process.pid) not in waiting])


def _distinct(processes: list[RasProcess]) -> tuple[RasProcess, ...]:
    first_of_each = {(process.address, process.pid): process for process in reversed(processes)}
    return tuple(first_of_each[key] for key in sorted(first_of_each))
