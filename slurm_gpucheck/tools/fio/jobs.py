"""Reading fio's jobs from its JSON, terse and normal output, from 2.0 on."""

import re
from typing import Any, NamedTuple

from slurm_gpucheck.tools.common import Unreadable, json_documents

DIRECTIONS = ("read", "write", "trim", "mixed")
_TOTAL_OF_CLIENTS = "All clients"  # with --client, a job that repeats the others

_JOB = re.compile(r"^(.*): \(groupid=(\d+), jobs=\d+\): err= *(\d+)", re.MULTILINE)
_GROUP_STATUS = re.compile(r"^ *Run status group \d+", re.MULTILINE)
_DIRECTION = re.compile(rf"^ *({'|'.join(DIRECTIONS)}) ?: (?=IOPS=|io=)", re.MULTILINE)
_IOPS = re.compile(r"iops= *([\d.]+)([kM]?)", re.IGNORECASE)
_BANDWIDTH = re.compile(r"(BW|bw)= *([\d.]+) ?([kKMGT]?)(i?)(B|bit)/s")
_PERCENTILE_TABLE = re.compile(r"\bc?lat percentiles \((\w+)\):((?:\n *\|.*)+)")
_MICROSECONDS = {"nsec": 1e-3, "usec": 1.0, "msec": 1e3}
_TERSE = re.compile(r"^(?:2|[345];fio-[^;\n]*);[^;\n]*;\d+;\d+;\d+;.*", re.MULTILINE)
_SHORTEST_INTERVAL_MS = 500


class Transfer(NamedTuple):
    """What one job moved in one direction."""

    bytes_per_second: float
    iops: float
    latencies: dict[float, float]  # percentile -> microseconds


class Job(NamedTuple):
    name: str
    group: int
    error: int  # an errno, or 0
    transfers: dict[str, Transfer]  # by direction, for those with any I/O


def reports(text: str) -> list[list[Job]]:
    """The jobs of each report. `--status-interval` prints many, each with the totals so far."""
    if documents := json_documents(text):
        return [_json_jobs(document) for document in documents]
    if _JOB.search(text):
        return _normal_reports(text)
    return _terse_reports(text)


def _json_jobs(document: dict[str, Any]) -> list[Job]:
    if "fio version" not in document:
        raise Unreadable("it is not fio's JSON")
    jobs = []
    for job in document.get("jobs") or document.get("client_stats", []):
        if job.get("jobname") == _TOTAL_OF_CLIENTS:
            continue
        transfers = {
            direction: _json_transfer(job[direction])
            for direction in DIRECTIONS
            if job.get(direction, {}).get("iops")
        }
        error = job["error"] or job.get("first_error", 0)
        jobs.append(Job(job.get("jobname", ""), job.get("groupid", 0), error, transfers))
    return jobs


def _json_transfer(totals: dict[str, Any]) -> Transfer:
    """Before 3.0 latencies are in microseconds, and before 3.2 the bandwidth is only in KiB/s."""
    latencies = {}
    for key, microseconds in (("lat_ns", 1e-3), ("clat_ns", 1e-3), ("clat", 1.0)):
        for percentile, value in totals.get(key, {}).get("percentile", {}).items():
            latencies[float(percentile)] = value * microseconds
    bandwidth = totals["bw_bytes"] if "bw_bytes" in totals else totals["bw"] * 1024
    return Transfer(bandwidth, float(totals["iops"]), latencies)


def _normal_reports(text: str) -> list[list[Job]]:
    """A report is its jobs, and then the status of each of their groups."""
    *finished, rest = (_normal_jobs(part) for part in _GROUP_STATUS.split(text))
    if rest and not any(job.error for job in rest):
        raise Unreadable("it is cut off before its `Run status`")
    return [jobs for jobs in (*finished, rest) if jobs]


def _normal_jobs(report: str) -> list[Job]:
    parts = _JOB.split(report)[1:]
    jobs = []
    for name, group, error, body in zip(parts[::4], parts[1::4], parts[2::4], parts[3::4], strict=True):
        sections = _DIRECTION.split(body)[1:]
        transfers = {
            direction: transfer
            for direction, section in zip(sections[::2], sections[1::2], strict=True)
            if (transfer := _normal_transfer(section))
        }
        first_error = re.search(r"first_error=([1-9]\d*)", body)
        if name.strip() != _TOTAL_OF_CLIENTS:
            jobs.append(
                Job(name.strip(), int(group), int(first_error[1] if first_error else error), transfers)
            )
    return jobs


def _normal_transfer(section: str) -> Transfer | None:
    first_line = section.partition("\n")[0]
    iops, bandwidth = _IOPS.search(first_line), _BANDWIDTH.search(first_line)
    if iops is None or bandwidth is None:
        return None
    label, number, prefix, binary, unit = bandwidth.groups()
    base = 1024 if binary or label == "bw" else 1000  # 2.x writes `bw=`, and its KB is a KiB
    bytes_per_second = float(number) * base ** ("", "K", "M", "G", "T").index(prefix.upper())
    if unit == "bit":
        bytes_per_second /= 8
    latencies = {}
    if table := _PERCENTILE_TABLE.search(section):
        for percentile, value in re.findall(r"([\d.]+)th=\[ *(\d+)\]", table[2]):
            latencies[float(percentile)] = int(value) * _MICROSECONDS[table[1]]
    operations = float(iops[1]) * {"": 1, "K": 1e3, "M": 1e6}[iops[2].upper()]
    return Transfer(bytes_per_second, operations, latencies)


def _terse_reports(text: str) -> list[list[Job]]:
    """Nothing marks the end of a terse report, and the copies of a job share its name."""
    jobs = []
    first_runtime: dict[tuple[str, int], float] = {}
    may_be_a_later_report = False
    for line in _TERSE.findall(text):
        job, runtime = _terse_job(line.split(";"))
        jobs.append(job)
        if runtime - first_runtime.setdefault((job.name, job.group), runtime) > _SHORTEST_INTERVAL_MS:
            may_be_a_later_report = True
    if may_be_a_later_report and not any(job.error for job in jobs):
        raise Unreadable(
            "its terse lines repeat a job, which may be --numjobs or --status-interval; "
            "use --output-format=json"
        )
    return [jobs] if jobs else []


def _terse_job(fields: list[str]) -> tuple[Job, float]:
    """The job, and the milliseconds for which it has run."""
    width = 47 if fields[0] == "5" else 41  # fields for each direction
    name, group, error, *rest = fields[1:] if fields[0] == "2" else fields[2:]
    if len(rest) <= 2 * width:
        raise Unreadable("its terse line is cut off")
    transfers = {}
    for direction, cells in (("read", rest[:width]), ("write", rest[width : 2 * width])):
        pairs = (cell.split("%=") for cell in cells if "%=" in cell)
        latencies = {float(percentile): float(value) for percentile, value in pairs}
        if float(cells[0]):
            transfers[direction] = Transfer(float(cells[1]) * 1024, float(cells[2]), latencies)
    return Job(name, int(group), int(error), transfers), max(float(rest[3]), float(rest[width + 3]))
