"""Handing one message to a webhook or a command."""

import json
import subprocess
import urllib.error
import urllib.request
from collections.abc import Callable
from http.client import HTTPException

from slurm_gpucheck.config.operations import Route
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.monitoring.notices import Message
from slurm_gpucheck.system.files import MIB, read_text

Channel = Callable[[Route, Message], None]


def channels(settings: Route) -> dict[str, Channel]:
    """Those that are set up, by kind. Each raises GpucheckError if the message did not go."""
    found: dict[str, Channel] = {}
    if settings.webhook or settings.webhook_file:
        found["webhook"] = post_webhook
    if settings.command:
        found["command"] = run_command
    return found


def post_webhook(settings: Route, message: Message) -> None:
    """The URL is a secret, so no error repeats it."""
    url = settings.webhook or read_text(settings.webhook_file, MIB).strip()
    if not url.lower().startswith(("http://", "https://")):
        raise GpucheckError(f"{settings.webhook_file} does not hold an http or https URL")
    body = json.dumps(message.to_slack()).encode()
    try:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=settings.timeout_seconds).close()
    except urllib.error.HTTPError as error:
        error.close()
        raise GpucheckError(f"the webhook answered HTTP {error.code}") from None
    except OSError as error:
        raise GpucheckError(f"the webhook was not reached: {getattr(error, 'reason', error)}") from None
    except (HTTPException, ValueError) as error:
        raise GpucheckError(f"the webhook's URL or answer is malformed ({type(error).__name__})") from None


def run_command(settings: Route, message: Message) -> None:
    text = json.dumps(message.to_json()) if settings.command_input == "json" else message.text
    try:
        done = subprocess.run(
            settings.command,
            input=f"{text}\n".encode(),
            stdout=subprocess.DEVNULL,
            timeout=settings.timeout_seconds,
        )
    except subprocess.TimeoutExpired:
        raise _failed(settings, f"took over {settings.timeout_seconds:g} s") from None
    except OSError as error:
        raise _failed(settings, f"cannot be run: {error.strerror}") from None
    if done.returncode < 0:
        raise _failed(settings, f"was killed by signal {-done.returncode}")
    if done.returncode:
        raise _failed(settings, f"exited with status {done.returncode}")


def _failed(settings: Route, how: str) -> GpucheckError:
    return GpucheckError(f"the notify command failed: {settings.command[0]} {how}")
