"""The wrong results that deep checks have found on this node. They outlast resets, boots and passes."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import WRONG_RESULT, Action, Finding, Status
from slurm_gpucheck.model.snapshot import WrongResult
from slurm_gpucheck.node import state
from slurm_gpucheck.node.tracking import WRONG_RESULTS


def read() -> tuple[WrongResult, ...]:
    """Only a wrong result makes the file, so one that cannot be read counts as one."""
    try:
        rows = state.read_file(WRONG_RESULTS)["results"]
        return tuple(
            WrongResult(str(check), str(message), Action(action), float(when), str(device), str(uuid))
            for check, message, action, when, device, uuid in rows
        )
    except FileNotFoundError:
        return ()
    except (OSError, GpucheckError, *state.DAMAGED) as error:
        return (WrongResult("", f"its record, {state.path_of(WRONG_RESULTS)}, cannot be read: {error}"),)


def latch(findings: Sequence[Finding]) -> list[Finding]:
    """Keeps the first wrong result of each card. Returns a warning if that fails."""
    wrong = [f for f in findings if f.wrong_result and f.status is Status.FAIL and f.check != WRONG_RESULT]
    if not wrong:
        return []
    with state.locked() as stored:
        uuids = {address: card.uuid or "" for address, card in stored.state.cards.items()}
        kept = {(result.device, result.uuid): result for result in read()}
        for finding in wrong:
            card = finding.device or "", uuids.get(finding.device or "", "")
            kept.setdefault(
                card, WrongResult(finding.check, finding.message, finding.action, time.time(), *card)
            )
        try:
            state.write_file(WRONG_RESULTS, {"results": list(kept.values())}, durable=True)
        except OSError as error:
            text = f"the wrong result is not latched in {state.path_of(WRONG_RESULTS)}: {error.strerror}"
            return [Finding(wrong[0].check, Status.WARN, text)]
    return []


def forget() -> None:
    """For a person's release. Raises GpucheckError."""
    for path in (state.current_path_of(WRONG_RESULTS), state.path_of(WRONG_RESULTS)):
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(path)
        except OSError as error:
            if os.path.exists(path):  # a read-only folder refuses even where there is no such file
                raise GpucheckError(f"{path} cannot be removed: {error.strerror}") from None
