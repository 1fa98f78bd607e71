"""One archive for a vendor. It takes only what is about hardware, so it holds no user's name."""

import io
import json
import re
import tarfile
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from slurm_gpucheck import __version__
from slurm_gpucheck.history.model import Event, Evidence, Kind, Measured
from slurm_gpucheck.model.results import SCHEMA, Finding, GpuIdentity
from slurm_gpucheck.model.text import clock, one_line

_SECTIONS = ("node", "boot_id", "uptime", "driver", "gpus", "pci", "network", "host", "kernel")
_OUR_OWN_WORDS = (Kind.FINDING, Kind.PASSED, Kind.FAILED, Kind.REMEDY, Kind.SWAPPED)
_PROCESS_NAME = re.compile(r"\bname=.*?(?=, (?:Ch |channel |[A-Z])|$)")
_GPU_FACTS = """name serial uuid part_number vbios inforom ecc_corrected ecc_uncorrected lifetime_corrected
lifetime_uncorrected sram_exceeded rows_corrected rows_uncorrected remap_pending remap_failed retired_pages
errors""".split()


def contents(
    node: str,
    cards: Sequence[GpuIdentity],
    readings: Sequence[Evidence],
    events: Sequence[Event],
    measured: Sequence[Measured],
    hardware_checks: Collection[str],
) -> dict[str, str]:
    """By file name. `readings` come newest first. Other checks' messages may quote a user or a path."""
    journal = [
        Event.of(Finding.from_json(e["finding"]), e["time"], node, "") for r in readings for e in r.journal
    ]
    known = {(e.time, e.kind, e.message): e for e in (*journal, *events)}
    history = [
        {
            "time": clock(e.time),
            "kind": e.kind.value,
            "check": e.check,
            "device": e.device,
            "serial": e.serial,
        }
        | (
            {"message": e.message, "evidence": e.evidence}
            if e.kind in _OUR_OWN_WORDS and e.check in (None, *hardware_checks)
            else {}
        )
        for e in sorted(known.values(), key=lambda event: event.time)
    ]
    states = [
        {"time": clock(r.time), "label": r.label, **_hardware(r.snapshot["snapshot"])} for r in readings
    ]
    kernel = [event["line"] for state in reversed(states) for event in state["kernel"]["events"]]
    kernel += [line for e in known.values() if e.check in ("xid", "sxid") for line in e.evidence]
    figures = [{"time": clock(m.time), **m.measurement._asdict()} for m in measured]
    documents = {"states.json": states, "history.json": history, "measurements.json": figures}
    seen = (GpuIdentity(**card) for r in reversed(readings) for card in r.snapshot["snapshot"]["cards"])
    return {
        "summary.txt": _summary(node, [*cards, *seen], states, history),
        "kernel.log": "".join(f"{one_line(_anonymous(line))}\n" for line in dict.fromkeys(kernel)),
        **{
            name: json.dumps({"schema": SCHEMA, "rows": _anonymous(rows)}, indent=1)
            for name, rows in documents.items()
        },
    }


def _hardware(snapshot: Mapping[str, Any]) -> dict[str, Any]:
    kept = {section: snapshot[section] for section in _SECTIONS}
    return kept | {"host": {key: value for key, value in kept["host"].items() if key != "mounts"}}


def _anonymous(value: Any) -> Any:
    """The driver logs the name of the process, which a user chose."""
    if isinstance(value, dict):
        return {key: _anonymous(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_anonymous(item) for item in value]
    return _PROCESS_NAME.sub("name=(removed)", value) if isinstance(value, str) else value


def _summary(node: str, cards: Sequence[GpuIdentity], states: Sequence[Any], history: Sequence[Any]) -> str:
    """Each fact is the latest that could be read, so a dead card is still described."""
    lines = [f"Node {node}, by slurm-gpucheck {__version__}"]
    for state in states[:1]:
        host, driver = state["host"], state["driver"]["version"]
        lines += [f"Read {state['time']}: {host['product']}, kernel {host['kernel']}, driver {driver}"]
        lines += [
            f"NIC {port['device']}: firmware {port['firmware']}, {port['state']}"
            for port in state["network"]["ports"]
        ]
    facts = {card.address: {"name": card.model, "serial": card.serial, "uuid": card.uuid} for card in cards}
    for gpu in (gpu for state in reversed(states) for gpu in state["gpus"]):
        if gpu["serial"] and facts.get(gpu["address"], {}).get("serial") != gpu["serial"]:
            facts[gpu["address"]] = {}
        facts.setdefault(gpu["address"], {}).update(
            {key: gpu[key] for key in _GPU_FACTS if gpu[key] not in (None, {})}
        )
    for address, own in sorted(facts.items()):
        lines += ["", f"GPU {address}", *(f"  {key}: {value}" for key, value in own.items())]
    lines += [
        "",
        "History",
        *(
            f"  {e['time']} {e['kind']} {_anonymous(e.get('message', ''))} [{e['check'] or ''}]"
            + f" serial {e['serial']}" * bool(e["serial"])
            for e in history
        ),
    ]
    return "".join(f"{one_line(line)}\n" for line in lines)


def archive(folder: str, files: Mapping[str, str], time: float) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            data, entry = text.encode(errors="replace"), tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mtime = len(data), int(time)
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()
