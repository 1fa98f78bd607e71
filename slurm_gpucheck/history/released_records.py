"""Format 1 kept a `record` for each drained node. Each becomes an incident."""

import json
import sqlite3

from slurm_gpucheck.model.incident import Fault, Incident, Stage, Watch
from slurm_gpucheck.model.reason import RELEASED, Reason
from slurm_gpucheck.model.results import Action

_FAILURES = """
SELECT time, "check", action, message FROM events
WHERE node = :node AND time >= :since AND "check" IS NOT NULL AND action IS NOT NULL
    AND (kind = 'drained' OR status = 'fail')
    AND time > (SELECT coalesce(max(time), 0) FROM events WHERE node = :node AND kind = 'released')
ORDER BY time, id
"""


def incident_from(fields: str, connection: sqlite3.Connection) -> Incident:
    """A record knew only its latest fault, so the rest of the debt comes from the node's events."""
    record = json.loads(fields)
    reason = Reason.parse(record["reason"]) or Reason(Action.RECHECK.value, record["reason"])
    watch = Watch.OFF
    if record["watched"] or record["hastened"]:
        watch = Watch.CLEARED if record["hastened"] else Watch.ON
    # A reset that no test had yet judged left its faults latched, so it is not counted, and is done again.
    is_reset_unjudged = record["forgive"] and reason.word != RELEASED
    incident = Incident(
        node=record["node"],
        reason=reason,
        since=record["since"],
        stage=Stage(record["stage"]),
        owed=reason.owed,
        tests_run=record["attempts"],
        remedies_tried=max(0, record["remedies"] - 1) if is_reset_unjudged else record["remedies"],
        failed_starts=record["mishaps"],
        due=record["due"],
        next_step=record["next_step"],
        problem=record["problem"],
        serial=record["serial"],
        boot_id=record["boot_id"],
        watch=watch,
        fault_confirmed=record["confirmed"],
        in_storm=record["storm"],
        needs_own_job=record["alone"],
        evidence_saved=record["evidence_saved"],
    )
    if reason.word == RELEASED:
        return incident
    rows = connection.execute(_FAILURES, {"node": incident.node, "since": incident.since})
    return incident.with_faults(*(Fault(time, check, Action(act), text) for time, check, act, text in rows))
