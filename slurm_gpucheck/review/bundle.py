"""One archive for a vendor. It takes only what is about hardware, so it holds no user's name."""

import io
import json
import tarfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from slurm_gpucheck import __version__
from slurm_gpucheck.history.model import Event, Kind, Measured
from slurm_gpucheck.model.results import SCHEMA, GpuIdentity
from slurm_gpucheck.model.text import clock, one_line
from slurm_gpucheck.probes import saved
from slurm_gpucheck.review.anonymous import without_process_names
from slurm_gpucheck.review.problem_statement import problem_statement
from slurm_gpucheck.review.readings import Reading

_SECTIONS = ("node", "boot_id", "uptime", "driver", "gpus", "pci", "network", "host", "kernel")
# The messages of other events may hold a person's note.
_WRITTEN_BY_US = (Kind.FINDING, Kind.PASSED, Kind.FAILED, Kind.REMEDY, Kind.SWAPPED)
_CHECKS_OF_THE_LOG = ("xid", "sxid", "amd-ras", "amd-log", "amd-reset", "amd-bad-pages")
_GPU_FACTS = """name serial uuid part_number vbios inforom ecc_corrected ecc_uncorrected lifetime_corrected
lifetime_uncorrected sram_exceeded rows_corrected rows_uncorrected remap_pending remap_failed retired_pages
unretired_pages compute_partition memory_partition domain errors""".split()


class Dossier(NamedTuple):
    """All that is known of one node's hardware."""

    node: str
    cards: Sequence[GpuIdentity]  # the last seen in each slot
    readings: Sequence[Reading]  # the newest first
    events: Sequence[Event]
    measurements: Sequence[Measured]


def contents(dossier: Dossier, hardware_checks: Collection[str]) -> dict[str, str]:
    """By file name. The messages of other checks are left out, since they may quote a user or a path."""
    events = [_shareable(event, hardware_checks) for event in _all_events(dossier)]
    figures = [{"time": clock(each.time)} | each.measurement._asdict() for each in dossier.measurements]
    return {
        "summary.txt": "".join(f"{one_line(line)}\n" for line in _summary(dossier, events)),
        "kernel.log": "".join(f"{one_line(line)}\n" for line in _kernel_log(dossier, events)),
        "states.json": _document([_state_json(reading) for reading in dossier.readings]),
        "history.json": _document([_event_json(event) for event in events]),
        "measurements.json": _document(figures),
    }


def _kernel_log(dossier: Dossier, events: Sequence[Event]) -> Iterator[str]:
    """A line has the time at which the kernel logged it, or else that at which a check found it."""
    logged: dict[tuple[str, str], float] = {}  # by boot and line
    for reading in reversed(dossier.readings):
        node = reading.snapshot
        for record in node.kernel.events:
            moment = reading.time - node.uptime + record.first
            logged.setdefault((node.boot_id, without_process_names(record.line)), moment)
    lines = [(moment, line) for (_, line), moment in logged.items()]
    known = {line for _, line in lines}
    for event in events:
        if event.check in _CHECKS_OF_THE_LOG:
            lines += [(event.time, line) for line in event.evidence if line not in known]
            known.update(event.evidence)
    for moment, line in sorted(lines):
        yield f"{datetime.fromtimestamp(moment).astimezone():%Y-%m-%d %H:%M:%S %z} {line}"


def archive(folder: str, files: Mapping[str, str], time: float) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in files.items():
            data = text.encode(errors="replace")
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mtime = len(data), int(time)
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def _all_events(dossier: Dossier) -> list[Event]:
    """Those of the node's journal and of the history, each once, oldest first."""
    from_journal = [
        Event.of(entry.finding, entry.time, dossier.node, "hook")
        for reading in dossier.readings
        for entry in reading.entries
    ]
    distinct = {(event.time, event.kind, event.message): event for event in (*from_journal, *dossier.events)}
    return sorted(distinct.values(), key=lambda event: event.time)


def _shareable(event: Event, hardware_checks: Collection[str]) -> Event:
    if event.kind not in _WRITTEN_BY_US or (event.check and event.check not in hardware_checks):
        return event._replace(message="", evidence=())
    evidence = tuple(without_process_names(line) for line in event.evidence)
    return event._replace(message=without_process_names(event.message), evidence=evidence)


def _event_json(event: Event) -> dict[str, Any]:
    row: dict[str, Any] = {
        "time": clock(event.time),
        "kind": event.kind.value,
        "check": event.check,
        "device": event.device,
        "serial": event.serial,
    }
    return row | {"message": event.message, "evidence": event.evidence} if event.message else row


def _state_json(reading: Reading) -> dict[str, Any]:
    node = reading.snapshot
    events = tuple(event._replace(line=without_process_names(event.line)) for event in node.kernel.events)
    node = node._replace(kernel=node.kernel._replace(events=events))
    whole = saved.to_json(node)["snapshot"]
    del whole["host"]["mounts"]
    return {"time": clock(reading.time), "label": reading.label} | {name: whole[name] for name in _SECTIONS}


def _document(rows: Sequence[Mapping[str, Any]]) -> str:
    return json.dumps({"schema": SCHEMA, "rows": rows}, indent=1)


def _summary(dossier: Dossier, events: Sequence[Event]) -> Iterator[str]:
    serials = (reading.snapshot.host.chassis_serial for reading in dossier.readings)
    cards = _gpu_facts(dossier)
    yield f"Problem with node {dossier.node}, chassis serial {next(filter(None, serials), 'not known')}"
    if place := next((facts for facts in cards.values() if "tray" in facts), None):
        yield f"  In rack chassis {place['chassis']}, slot {place['slot']}, tray {place['tray']}"
    yield from (f"  {line}" for line in problem_statement(events, cards))
    yield ""
    yield f"Written by slurm-gpucheck {__version__}"
    if dossier.readings:
        newest = dossier.readings[0]
        node = newest.snapshot
        software = f"kernel {node.host.kernel}, driver {node.driver.version}"
        yield f"Read {clock(newest.time)}: {node.host.product or 'unknown product'}, {software}"
        for port in node.network.ports:
            yield f"NIC {port.device}: firmware {port.firmware}, {port.state}"
    for address, facts in sorted(cards.items()):
        yield ""
        yield f"GPU {address}"
        yield from (f"  {key}: {value}" for key, value in facts.items())
    yield ""
    yield "History"
    for event in events:
        check = f"[{event.check}]" if event.check else ""
        serial = f"serial {event.serial}" if event.serial else ""
        yield "  " + " ".join(
            filter(None, [clock(event.time), event.kind.value, event.message, check, serial])
        )


def _gpu_facts(dossier: Dossier) -> dict[str, dict[str, object]]:
    """By address. Each fact is the latest that could be read, so a dead card is still described."""
    oldest_first = [reading.snapshot for reading in reversed(dossier.readings)]
    cards = [*dossier.cards, *(card for node in oldest_first for card in node.cards)]
    facts: dict[str, dict[str, object]] = {
        card.address: {"name": card.model, "serial": card.serial, "uuid": card.uuid} for card in cards
    }
    for gpu in (gpu for node in oldest_first for gpu in node.gpus):
        known = facts.setdefault(gpu.address, {})
        if gpu.serial and gpu.serial != known.get("serial"):  # the card was swapped
            known.clear()
        values = {key: getattr(gpu, key) for key in _GPU_FACTS}
        known |= {key: value for key, value in values.items() if value not in (None, {}, "")} | gpu.place
        known |= {name: count for name, count in gpu.counters.items() if count}
    return facts
