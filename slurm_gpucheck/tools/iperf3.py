"""iperf3's text, `--json` and `--json-stream`, from either end. It may exit 0 when it could not connect."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from slurm_gpucheck.model.results import Measurement
from slurm_gpucheck.tools.common import Judged, Unreadable, json_documents, last_line, passed_if_above_zero
from slurm_gpucheck.tools.registry import adapter

_TEST_START = re.compile(r"(?=Connecting to host |Accepted connection from )")
_SERVER_OUTPUT = re.compile(r"Server (?:JSON )?output:.*?(?=iperf Done\.|\Z)", re.DOTALL)
_ERROR = re.compile(r"iperf3: (?:error|interrupt|the client has)[^\n]*")
_ROW = re.compile(
    r"\[ *(?P<stream>\d+|SUM)\](?:\[(?P<direction>[RT]X)-[CS]\])? +[\d.]+-[\d.]+ +sec +[\d.]+ \w?Bytes"
    r" +(?P<rate>[\d.]+) (?P<prefix>[KMGT]?)(?P<unit>bits|Bytes)/sec(?P<rest>.*)"
)
_LOSS = re.compile(r"\(([\d.e+-]+|-?nan)%\)")
_RESULT_KEYS = {"start", "end", "error", "event"}  # --debug prints other JSON among its text
_SERVER_STOPPED = "the server has terminated"  # how a server's log ends, whatever its tests gave


class Test(NamedTuple):
    bits_per_second: float  # received, in the slower direction
    retransmits: float | None = None


@adapter("iperf3", check="net")
def judge(text: str) -> Judged:
    """Of several tests, the slowest counts."""
    text = _SERVER_OUTPUT.sub("", text)
    documents = [document for document in json_documents(text) if _RESULT_KEYS & document.keys()]
    tests = _json_tests(documents) if documents else _text_tests(text)
    if not tests:
        raise Unreadable(f"it has no summary, and ends: {last_line(text)}")
    slowest = min(tests, key=lambda test: test.bits_per_second)
    throughput = Measurement("throughput", slowest.bits_per_second / 1e9, "Gb/s")
    counts = [] if slowest.retransmits is None else [Measurement("retransmits", slowest.retransmits, "")]
    return passed_if_above_zero(f"{throughput.value:.4g} Gb/s received", throughput, *counts)


def _json_tests(documents: list[dict[str, Any]]) -> list[Test]:
    if "event" in documents[0]:
        documents = _joined_events(documents)
    tests: list[Test] = []
    for document in documents:
        if "error" not in document:
            tests.append(_json_test(document))
        elif not tests or document.get("intervals") or _SERVER_STOPPED not in document["error"]:
            raise Unreadable(str(document["error"]))
    return tests


def _joined_events(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The events of `--json-stream`, as the documents that `--json` would have printed."""
    documents: list[dict[str, Any]] = []
    for event in events:
        name = event.get("event")
        if name not in ("start", "end", "error") or not event["data"]:
            continue
        if not documents or name == "start" or "end" in documents[-1]:
            documents.append({})
        documents[-1][name] = event["data"]
    return documents


def _json_test(document: dict[str, Any]) -> Test:
    end = document["end"]
    on_server = "accepted_connection" in document.get("start", {})
    if "sum_received" not in end:  # UDP before 3.11 has one sum, of what was sent
        return Test(end["sum"]["bits_per_second"] * (1 - end["sum"]["lost_percent"] / 100))
    rates = []
    for direction in ("", "_bidir_reverse"):
        if received := end.get(f"sum_received{direction}"):
            sent = end.get(f"sum_sent{direction}", {}).get("bits_per_second", 0)
            rates.append(_delivered(sent, received["bits_per_second"], on_server))
    retransmits = end.get("sum_sent", {}).get("retransmits")
    return Test(min(rates), None if retransmits is None else float(retransmits))


def _delivered(sent: float, received: float, on_server: bool) -> float:
    """A server knows only its own side, and writes 0 or nothing for the client's."""
    return float(sent if on_server and received == 0 else received)


def _text_tests(text: str) -> list[Test]:
    is_server_log = "Server listening on" in text
    for error in _ERROR.findall(text):
        if not (is_server_log and _SERVER_STOPPED in error):
            raise Unreadable(error)
    preamble, *sections = _TEST_START.split(text)
    if not sections and not _ROW.search(preamble):
        return []
    return [_text_test(section) for section in sections or [preamble]]


def _text_test(section: str) -> Test:
    rows = list(_ROW.finditer(section))
    if rows and re.search(r"Sent \d+ datagrams", section) and "receiver" not in rows[-1]["rest"]:
        return _old_udp_test(rows[-1])
    if not rows:
        raise Unreadable(f"it has no summary, and ends: {last_line(section)}")
    rows_by_direction = defaultdict(list)
    for row in rows:
        rows_by_direction[row["direction"]].append(row)
    tests = [_direction(rows, section) for rows in rows_by_direction.values()]
    return tests[0]._replace(bits_per_second=min(test.bits_per_second for test in tests))


def _old_udp_test(summary: re.Match[str]) -> Test:
    """Before 3.2 a UDP client prints one summary, of what it sent."""
    loss = _LOSS.search(summary["rest"])
    if loss is None:
        raise Unreadable("it is cut off before the end of its summary")
    if "nan" in loss[1]:  # 0 of 0 datagrams
        return Test(0.0)
    return Test(_bits_per_second(summary) * (1 - float(loss[1]) / 100))


def _direction(rows: list[re.Match[str]], section: str) -> Test:
    if len({row["stream"] for row in rows}) > 1:
        rows = [row for row in rows if row["stream"] == "SUM"]
    summary = {end: row for row in rows for end in ("sender", "receiver") if end in row["rest"]}
    on_server = section.startswith("Accepted")
    if not summary or ("receiver" not in summary and not on_server):
        raise Unreadable("it is cut off before the end of its summary")
    sent, received = (_bits_per_second(summary.get(end)) for end in ("sender", "receiver"))
    if sent > 0 and received == 0 and section.startswith("Connecting") and "iperf Done." not in section:
        raise Unreadable("the client was stopped before the server told it what had arrived")
    retransmits = re.match(r" +(\d+) +sender", summary["sender"]["rest"]) if "sender" in summary else None
    return Test(_delivered(sent, received, on_server), float(retransmits[1]) if retransmits else None)


def _bits_per_second(row: re.Match[str] | None) -> float:
    """Its bits count in thousands, and its bytes in 1024s."""
    if row is None:
        return 0.0
    power = ("", "K", "M", "G", "T").index(row["prefix"])
    scale: int = 1000**power if row["unit"] == "bits" else 8 * 1024**power
    return float(row["rate"]) * scale
