"""Judging fio's output."""

import errno
import os
import re
from collections import defaultdict

from slurm_gpucheck.model.results import Measurement
from slurm_gpucheck.tools.common import Judged, Unreadable, failed, first_line_with, last_line, passed
from slurm_gpucheck.tools.fio.jobs import DIRECTIONS, Job, Transfer, reports
from slurm_gpucheck.tools.registry import adapter

_PERCENTILES = {"p50": 50.0, "p99": 99.0, "p999": 99.9}
# Errors that come of fio's options, account or limits, such as direct I/O where there is none.
_OWN_TROUBLE = {
    errno.EINVAL,
    errno.ENOSYS,
    errno.EOPNOTSUPP,
    errno.EACCES,
    errno.EPERM,
    errno.EMFILE,
    errno.ENOMEM,
}
_ERROR_LINE = re.compile(r"fio: pid=\d+, err=(\d+)/")  # all there is of a job that died while it set up
_STOPPED = re.compile(r"fio: terminating on signal|fio: pid=\d+, got signal")


@adapter("fio", check="storage")
def judge(text: str) -> Judged:
    errors = [int(number) for number in _ERROR_LINE.findall(text)]
    all_reports = []
    if set(errors) <= _OWN_TROUBLE:
        all_reports = reports(text)
        errors += [job.error for jobs in all_reports for job in jobs if job.error]
    if faults := [error for error in errors if error not in _OWN_TROUBLE]:
        return failed(f"fio failed: {_describe(faults[0])}")
    if errors:
        raise Unreadable(f"it could not run as asked: {_describe(errors[0])}")
    if stopped := first_line_with(_STOPPED, text):
        raise Unreadable(f"it was stopped early: {stopped}")
    if not all_reports:
        raise Unreadable(f"it reports on no job, and ends: {last_line(text)}")
    measurements = [each for direction in DIRECTIONS for each in _measurements(all_reports, direction)]
    if not measurements:
        raise Unreadable("no job did any I/O")
    rates = [_in_words(measurement) for measurement in measurements if measurement.unit == "GB/s"]
    return passed(", ".join(rates), measurements)


def _describe(error: int) -> str:
    return "the data read back was wrong" if error == errno.EILSEQ else os.strerror(error)


def _in_words(rate: Measurement) -> str:
    group = f" ({rate.device})" if rate.device else ""
    return f"{rate.name.replace('_', ' ')} {rate.value:,.4g} {rate.unit}{group}"


def _measurements(all_reports: list[list[Job]], direction: str) -> list[Measurement]:
    """Of the last report with I/O in this direction. Groups run in turn, so each has figures of its own."""
    groups: dict[int, list[Job]] = defaultdict(list)
    for jobs in reversed(all_reports):
        for job in jobs:
            if direction in job.transfers:
                groups[job.group].append(job)
        if groups:
            break
    measurements = []
    for number, jobs in groups.items():
        device = f"group {number}: {jobs[0].name}" if len(groups) > 1 else None
        measurements += _totals(direction, [job.transfers[direction] for job in jobs], device)
    return measurements


def _totals(direction: str, transfers: list[Transfer], device: str | None) -> list[Measurement]:
    """Rates add up. Percentiles do not, so they are the slowest job's."""
    bandwidth = sum(transfer.bytes_per_second for transfer in transfers) / 1e9
    totals = [
        Measurement(f"{direction}_bandwidth", bandwidth, "GB/s", device),
        Measurement(f"{direction}_iops", sum(transfer.iops for transfer in transfers), "IOPS", device),
    ]
    for name, percentile in _PERCENTILES.items():
        latencies = [each.latencies[percentile] for each in transfers if percentile in each.latencies]
        if latencies:
            totals.append(Measurement(f"{direction}_latency_{name}", max(latencies), "us", device))
    return totals
