"""The node's end of a step: read the plan, run this node's task, and print the reply."""

import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from slurm_gpucheck import config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote import frames, protocol
from slurm_gpucheck.remote.task import PartnerError
from slurm_gpucheck.system.locations import node_name

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM)
_CLEANUP_SECONDS = 20


class Stopped(BaseException):
    """No task catches it, so each one's `finally` runs."""


def serve() -> NoReturn:
    plan, node = _read_plan(), node_name()
    reply = protocol.refusal(plan) or _run(plan, node)
    for line in frames.encode(node, reply):
        os.write(1, f"{line}\n".encode())
    os._exit(0)  # a thread that is stuck in a driver must not hold the step


def _read_plan() -> dict[str, Any]:
    with suppress(ValueError):
        plan = json.loads(sys.stdin.readline())
        if isinstance(plan, dict):
            return plan
    raise GpucheckError("node-task got no plan on its input: only gpucheck itself starts this command")


def _run(plan: Mapping[str, Any], node: str) -> dict[str, Any]:
    def stop(number: int, _: object) -> None:
        _ignore_stop_signals()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_CLEANUP_SECONDS)
        if number == signal.SIGALRM:
            raise Stopped(f"it did not finish in {plan['seconds']:.0f} s")
        raise Stopped("cancelled")

    try:
        for number in _STOP_SIGNALS:
            signal.signal(number, stop)
        signal.alarm(int(plan["seconds"]) + 1)  # outside a job, nothing else would ever end us
        threading.Thread(target=_stop_when_input_ends, daemon=True).start()
        threading.Thread(target=_send_heartbeats, args=(node,), daemon=True).start()
        return protocol.value_reply(protocol.task_for(node, plan).run(config.load()))
    except (GpucheckError, Stopped) as error:
        return protocol.problem_reply(str(error), by_partner=isinstance(error, PartnerError))
    except Exception as error:
        traceback.print_exc()
        return protocol.problem_reply(f"internal error: {error!r}")
    finally:
        _ignore_stop_signals()


def _ignore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _send_heartbeats(node: str) -> None:
    with suppress(OSError):
        while True:
            os.write(1, f"{frames.heartbeat(node)}\n".encode())
            time.sleep(frames.HEARTBEAT_SECONDS)


def _stop_when_input_ends() -> None:
    while os.read(0, 4096):
        time.sleep(0.1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGHUP)
