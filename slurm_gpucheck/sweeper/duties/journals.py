"""Fetching the journals of nodes whose hooks have found something new, warnings above all.

A hook says so in the node's Extra field, which every pass reads anyway. A node whose Extra field the site
uses for other text cannot say so, and is asked every few minutes.
"""

import threading
from functools import partial

from slurm_gpucheck.drain import extra
from slurm_gpucheck.history.model import LOST_JOURNAL, Event, Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper import evidence, node_tasks
from slurm_gpucheck.sweeper.context import log
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job

_ANNOUNCED_SECONDS = 20.0  # the least wait between two fetches from one node
_UNANNOUNCED_SECONDS = 180.0
_NODES_IN_A_STEP = 256
_EMPTY = (
    "its hooks announced findings, but its journal is empty: its state was wiped, or `[sweeper] command` "
    "and the hooks use different state folders"
)


@duty("journal")
def fetch_journals(view: View) -> Job | None:
    announced, mute = [], []
    for node in view.nodes.values():
        if node.extra and node.answers and node.name not in view.busy:
            if extra.note(node, extra.JOURNAL):
                announced.append(node.name)
            elif not node.extra.startswith('{"gpucheck_') and not extra.is_usable(node):
                mute.append(node.name)
    names = due_among(view, "journal", announced, _ANNOUNCED_SECONDS)
    names += due_among(view, "journal", mute, _UNANNOUNCED_SECONDS)
    return partial(_fetch, view, names) if names else None


def _fetch(view: View, names: list[str], stop: threading.Event) -> None:
    context = view.context
    steps = context.steps(context.config, None, stop)

    def has_nothing_newer(node: Node) -> bool:
        return extra.note(node, extra.JOURNAL) == extra.note(view.nodes[node.name], extra.JOURNAL)

    for first in range(0, len(names), _NODES_IN_A_STEP):
        share, fetched = names[first : first + _NODES_IN_A_STEP], []
        for name, answer in steps.each(share, node_tasks.ReadJournal(), node_tasks.SECONDS).items():
            if answer.value is None:
                continue
            save = partial(evidence.add_journal, name, answer.value)
            if not answer.value and extra.note(view.nodes[name], extra.JOURNAL):
                log.warning("%s: %s", name, _EMPTY)
                save = partial(_note_loss, name, context.now())
            if context.archive.write(save):
                fetched.append(name)
        context.door.set_note(fetched, extra.JOURNAL, "", has_nothing_newer)


def _note_loss(node: str, now: float, history: History) -> None:
    history.add(Event(now, node, Kind.FINDING, _EMPTY, LOST_JOURNAL, status=Status.UNKNOWN.value))
