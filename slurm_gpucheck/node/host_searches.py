"""The rules that start a program or walk every process. Each reading is named after its check."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from slurm_gpucheck.config import host as rules
from slurm_gpucheck.config.host import Rule, of_kind
from slurm_gpucheck.probes import dmi, resources, services

_GOOD_UNIT_STATES = ("active", "reloading", "refreshing")
_CHANGING_UNIT_STATES = ("activating", "deactivating")
Rows = list[tuple[str, ...]]  # each has the fields of an Unmet


def readings(node_rules: tuple[Rule, ...]) -> dict[str, Callable[[], Rows]]:
    searches: dict[str, tuple[Callable[[Any], Rows], type[Rule]]] = {
        "host-unit": (_units, rules.UnitRule),
        "host-socket": (_sockets, rules.SocketRule),
        "host-user-process": (_user_processes, rules.UserProcessRule),
        "host-kswapd": (_kswapd, rules.KswapdRule),
        "host-clock": (_clock, rules.ClockRule),
        "host-dmi": (_dmi, rules.DmiRule),
    }
    return {
        check: partial(search, of_kind(node_rules, kind))
        for check, (search, kind) in searches.items()
        if of_kind(node_rules, kind)
    }


def _rows(check: str, subject: str, asked: Sequence[Rule], complaints: Iterable[str | None]) -> Rows:
    said = zip(asked, complaints, strict=True)
    return [(check, subject, text, rule.severity) for rule, text in said if text]


def _units(asked: list[rules.UnitRule]) -> Rows:
    rows: Rows = []
    for rule, state in zip(asked, services.unit_states([rule.name for rule in asked]), strict=True):
        if state not in _GOOD_UNIT_STATES:
            severity = "warn" if state in _CHANGING_UNIT_STATES else rule.severity
            rows.append(("host-unit", rule.name, f"is {state}, expected active", severity))
    return rows


def _sockets(asked: list[rules.SocketRule]) -> Rows:
    from slurm_gpucheck.probes import process_rules

    return _rows("host-socket", "", asked, process_rules.socket_complaints(asked))


def _user_processes(asked: list[rules.UserProcessRule]) -> Rows:
    from slurm_gpucheck.probes import process_rules

    known, ram = process_rules.all_processes(), resources.memory().get("MemTotal", 0)
    complaints = (process_rules.user_process_complaint(rule, known, ram) for rule in asked)
    return _rows("host-user-process", "", asked, complaints)


def _kswapd(asked: list[rules.KswapdRule]) -> Rows:
    from slurm_gpucheck.probes import process_rules

    known = process_rules.all_processes()
    return _rows("host-kswapd", "kswapd", asked, (process_rules.kswapd_complaint(r, known) for r in asked))


def _clock(asked: list[rules.ClockRule]) -> Rows:
    if services.is_clock_synchronised():
        return []
    return [("host-clock", "", "the clock is not synchronised", rule.severity) for rule in asked]


def _dmi(asked: list[rules.DmiRule]) -> Rows:
    return _rows("host-dmi", "", asked, dmi.complaints(asked))
