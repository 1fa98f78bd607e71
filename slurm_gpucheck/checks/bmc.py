"""What other monitors on the node say: its BMC, and DCGM's host engine."""

from collections.abc import Iterator, Sequence

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.host_findings import unread
from slurm_gpucheck.model.host import BmcRecord

# ipmitool's own words, in lower case.
_FATAL = (
    "uncorrectable ecc", "uncorrectable machine check exception", "ierr", "thermal trip", "bus fatal error",
)  # fmt: skip
_TROUBLE = (
    "correctable ecc logging limit reached", "ac lost", "failure detected", "predictive failure",
    "redundancy lost", "log full", "system hardware failure", "critical going", "non-recoverable going",
    "drive fault", "bus uncorrectable error",
)  # fmt: skip
_LEVELS = {"nc": "is outside its normal range", "cr": "is critical", "nr": "is past recovery"}
# A node runs on with one power supply, or with a flat battery.
_OF_SPARE_PARTS = ("ps", "pwr supply", "power supply", "bat", "vbat", "cmos")
# The profile judges these: DCGM also fails links that were never meant to be up.
_JUDGED_BY_US = ("currently down", "IMEX")


def is_fatal_event(event: BmcRecord) -> bool:
    return any(words in event.text.lower() for words in _FATAL)


def _shows_trouble(record: BmcRecord) -> bool:
    text = record.text.lower()
    return any(words in text for words in _FATAL + _TROUBLE) and "deasserted" not in text


def _heeded(records: Sequence[BmcRecord], ignore: Sequence[str]) -> list[BmcRecord]:
    if not (records and ignore):
        return list(records)
    from slurm_gpucheck.model.patterns import matches_one_of

    return [r for r in records if not any(matches_one_of(pattern, (r.sensor, r.text)) for pattern in ignore)]


def _is_of_a_spare_part(sensor: str) -> bool:
    name = f" {sensor.lower().replace('_', ' ')}"
    return any(f" {word}" in name for word in _OF_SPARE_PARTS)


@check("bmc-sensors")
def bmc_sensors(
    node: Snapshot,
    profile: Profile,
    *,
    ignore: tuple[str, ...] = setting((), "Patterns for the names of sensors that are known to be wrong."),
) -> Iterator[Finding]:
    """No sensor of the BMC is critical. A power supply or a battery only warns. Periodic."""
    yield from unread(node, "bmc-sensors", "the BMC's list of sensors")
    for sensor in _heeded(node.system.sensors, ignore):
        level = sensor.state[-2:]
        if level in _LEVELS:
            verdict = warn if level == "nc" or _is_of_a_spare_part(sensor.sensor) else fail
            yield verdict(sensor.sensor, f"{_LEVELS[level]}: {sensor.text}", Action.INSPECT)
        elif level == "ok" and _shows_trouble(sensor):  # a sensor with no thresholds is always `ok`
            yield warn(sensor.sensor, f"shows {sensor.text}", Action.INSPECT)


@check("bmc-log")
def bmc_log(
    node: Snapshot,
    profile: Profile,
    *,
    ignore: tuple[str, ...] = setting((), "Patterns for the sensors or texts of events that do not count."),
) -> Iterator[Finding]:
    """The BMC has logged no fatal event since the first check or the last release. Periodic."""
    yield from unread(node, "bmc-log", "the BMC's event log")
    for event in _heeded(node.system.bmc_events, ignore):
        if _shows_trouble(event):
            verdict = fail if is_fatal_event(event) else warn
            yield verdict(event.sensor, f"logged {event.text}", Action.INSPECT)


@check("dcgm-health")
def dcgm_health(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Where a DCGM host engine runs, its health watches show no failure. Periodic."""
    yield from unread(node, "dcgm-health", "DCGM's health")
    overall, *incidents = node.system.gpu_health or ("Healthy",)
    failures = [incident for incident in incidents if incident.startswith("Failure")]
    serious = [incident for incident in failures if not any(words in incident for words in _JUDGED_BY_US)]
    text = f"DCGM reports {next(iter([*serious, *incidents]), overall):.200}"
    if overall == "Failure" and (serious or not failures):
        yield fail(None, text, Action.RECHECK, *incidents)
    elif overall != "Healthy":
        yield warn(None, text, Action.NONE, *incidents)
