"""`gpucheck node-task`: one task on a node, started through Slurm. slurm/steps.py is the other end."""

import json
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

import click

from slurm_gpucheck import config as config_file
from slurm_gpucheck.deep.operations import perform
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote import frames
from slurm_gpucheck.system.locations import node_name

_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM)
_TIDY_SECONDS = 20


class Stopped(BaseException):
    """No operation catches it, so each one's `finally` runs."""


@click.command(hidden=True)
def node_task() -> None:
    plan, node = json.loads(sys.stdin.readline()), node_name()

    def stop(number: int, _: object) -> None:
        for each in _STOPS:
            signal.signal(each, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_TIDY_SECONDS)
        raise Stopped(
            f"it did not finish in {plan['seconds']:.0f} s" if number == signal.SIGALRM else "cancelled"
        )

    answer: dict[str, Any]
    try:
        for each in _STOPS:
            signal.signal(each, stop)
        signal.alarm(int(plan["seconds"]) + 1)  # outside a job, nothing else would ever end us
        threading.Thread(target=_stop_when_input_ends, daemon=True).start()
        threading.Thread(target=_beat, args=(node,), daemon=True).start()
        answer = {"value": perform(config_file.load(), plan["tasks"][plan["nodes"][node]])}
    except (GpucheckError, Stopped) as error:
        answer = {"problem": str(error)}
    except Exception as error:
        traceback.print_exc()
        answer = {"problem": f"internal error: {error!r}"}
    for each in _STOPS:
        signal.signal(each, signal.SIG_IGN)
    for line in frames.encode(node, answer):
        os.write(1, f"{line}\n".encode())
    os._exit(0)


def _beat(node: str) -> None:
    with suppress(OSError):
        while os.write(1, f"{frames.heartbeat(node)}\n".encode()):
            time.sleep(frames.HEARTBEAT_SECONDS)


def _stop_when_input_ends() -> None:
    while os.read(0, 4096):
        time.sleep(0.1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGHUP)
