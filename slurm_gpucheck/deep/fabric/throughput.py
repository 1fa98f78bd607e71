"""One side of a pair's throughput test: each link in turn, each way."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.fabric.addresses import Nic
from slurm_gpucheck.deep.fabric.rendezvous import Absent, Meeting, Party
from slurm_gpucheck.deep.fabric.survey import Rail
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system import process

SLACK_SECONDS = 12.0  # on top of a test's own time
_LISTEN = "0A"
_ROUND_TRIPS = 200
Output = dict[str, Any]


def tcp(
    config: Config,
    party: list[Any],
    links: list[list[Any]],
    tool: str,
    seconds: float,
    streams: int,
    slow: list[str],
) -> dict[str, Output]:
    """By link: the tool's output for what this node sent, and the latency. `slow` nodes hold back."""
    pair = Party(*party)
    held_back = pair.nodes[pair.place] in slow
    with pair.meet(2 * (seconds + SLACK_SECONDS)) as meeting:
        found = {}
        for ends in links:
            own, peer = (Nic(*ends[place]) for place in (pair.place, 1 - pair.place))
            first = Nic(*ends[0])
            found[first.name] = result = _reach(pair, first.address, own.address, peer.address)
            if not all(meeting.exchange("latency" in result)):
                result.setdefault("failure", f"{peer.address} cannot be reached from {own.address}")
                continue
            port, whole_seconds = pair.port + 2, round(seconds)
            if tool == "neper":
                common = ["-C", port, "-P", port + 1, "--logtostderr"]
                flows = ["tcp_stream", *common, "-T", streams, "-F", streams, "-l", whole_seconds]
                client: list[object] = ["-c", "-H", peer.address, "-L", own.address]
                limit = ["--max-pacing-rate", 1_000_000] * held_back
                result["sent"] = _both_ways(
                    meeting, port, [*flows, "-H", own.address], flows + client + limit, seconds
                )
                trips = ["tcp_rr", *common, "-l", 1, "-p", "50,99"]
                result["trips"] = _both_ways(meeting, port, [*trips, "-H", own.address], trips + client, 1)
            else:
                common = ["iperf3", "-B", own.address, "-p", port]
                client = ["-c", peer.address, "-J", "-t", whole_seconds, "-P", streams, "-Z", "-i", 0]
                limit = ["-b", "8M"] * held_back
                result["sent"] = _both_ways(
                    meeting, port, [*common, "-s", "-1"], common + client + limit, seconds
                )
        return found


def _reach(pair: Party, listener: str, own: str, peer: str) -> Output:
    """Round trips between the tested addresses, which also spare a dead link the tool's long retries."""
    with suppress(Absent), Meeting((listener, pair.port + 1), pair.token, pair.place, 2, 5, own, 5) as link:
        times, until = [], time.monotonic() + 1
        for _ in range(_ROUND_TRIPS):
            began = time.perf_counter()
            late = any(link.exchange(time.monotonic() > until))
            times.append(time.perf_counter() - began)
            if late:
                break
        return {"latency": median(times) * 1e6}
    return {}


def rdma(config: Config, party: list[Any], links: list[list[Any]], seconds: float) -> dict[str, Output]:
    pair = Party(*party)
    with pair.meet(2 * (seconds + SLACK_SECONDS)) as meeting:
        found = {}
        for ends in links:
            rail, port = Rail(*ends[pair.place]), pair.port + 2
            direct = all(meeting.exchange(bool(rail.gpu) and _perftest_has_cuda()))
            command = ["ib_write_bw", "-d", rail.device, "-i", rail.number, "-p", port]
            command += ["-s", 1 << 20, "-q", 2]
            command += ["-D", max(4, round(seconds)), "-F", "--report_gbits"]  # it discards the first seconds
            command += ["-x", rail.gid] * (rail.gid is not None) + ["--use_cuda=0"] * direct
            env = {"CUDA_VISIBLE_DEVICES": rail.gpu}
            sent = _both_ways(
                meeting, port, command, [*command, pair.hosts[1 - pair.place]], seconds + 4, env
            )
            found[Rail(*ends[0]).name] = {"sent": sent, "gpudirect": direct}
        return found


@cache
def _perftest_has_cuda() -> bool:
    return "--use_cuda" in process.run(["ib_write_bw", "--help"], 10).output


def _both_ways(
    meeting: Meeting,
    port: int,
    server: Sequence[object],
    client: Sequence[object],
    seconds: float,
    env: Mapping[str, str] | None = None,
) -> Output:
    """Each side serves once. Returns how this side's client ended."""
    for serving in (0, 1):
        if meeting.place == serving:
            with process.Program(list(map(str, server)), env) as program:
                _await(lambda: _listens(port), program)
                meeting.exchange()
                meeting.exchange()
        else:
            meeting.exchange()
            ended = process.run(list(map(str, client)), seconds + SLACK_SECONDS, env)
            meeting.exchange()
    return {"output": ended.output, "why": ended.why if ended.code != 0 else ""}


def _await(ready: Callable[[], bool], program: process.Program) -> None:
    deadline = time.monotonic() + SLACK_SECONDS
    while not ready():
        if (ended := program.wait(0.02)).code is not None or time.monotonic() > deadline:
            raise GpucheckError(f"the test's server did not start: {ended.why}")


def _listens(port: int) -> bool:
    """Without connecting, which would use up a server that takes one client."""
    tables = (path.read_text() for path in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table.splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == _LISTEN for row in rows)
