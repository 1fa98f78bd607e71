"""Events worth telling a person, and one message made of many."""

import html
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from slurm_gpucheck.config.operations import NOTICE_KINDS
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.system.hostlist import fold

MAX_LINES = 20
_ONE_FOR_EACH_JOB = ("job-hung", "job-requeued")
_HEADINGS = {
    "storm": "Storm, hooks have stopped draining",
    "error": "Sweeper error",
    "held": "Held for a person",
    "job-hung": "Hung",
    "job-requeued": "Requeued",
    "drained": "Drained",
    "burn-in": "Burn-in passed",
    "maintenance": "Rolling reboot",
    "suspected": "Suspected",
    "remedy": "Remedy started",
    "resumed": "Resumed",
    "storm-over": "Storm over",
}


class Notice(NamedTuple):
    kind: str  # one of NOTICE_KINDS
    nodes: tuple[str, ...] = ()
    check: str = ""
    text: str = ""

    @property
    def line(self) -> str:
        cause = f" [{self.check}]" if self.check else ""
        where = f"{one_line(fold(self.nodes), 300)} ({len(self.nodes)})" if self.nodes else ""
        details = " - ".join(filter(None, [where, one_line(self.text, 300)]))
        return one_line(f"{_HEADINGS[self.kind]}{cause}: {details}".removesuffix(": "))


def merged(notices: Iterable[Notice]) -> list[Notice]:
    """One notice for each kind and check, most urgent first. A storm takes in the drains that led to it."""
    groups: dict[tuple[str, str], list[Notice]] = defaultdict(list)
    for notice in notices:
        subject = notice.text if notice.kind in _ONE_FOR_EACH_JOB else notice.check
        groups[notice.kind, subject].append(notice)
    for kind, check in list(groups):
        if kind == "storm":
            groups[kind, check] += groups.pop(("drained", check), [])
    ordered = sorted(groups.values(), key=lambda group: NOTICE_KINDS.index(group[0].kind))
    return [_as_one(group) for group in ordered]


def _as_one(group: list[Notice]) -> Notice:
    first = group[0]
    differ = any(notice.text != first.text for notice in group if notice.kind == first.kind)
    nodes = tuple(dict.fromkeys(node for notice in group for node in notice.nodes))
    return first._replace(nodes=nodes, text=f"{first.text}, and others" if differ else first.text)


class Message(NamedTuple):
    sender: str
    notices: list[Notice]

    @property
    def text(self) -> str:
        lines = [notice.line for notice in self.notices[:MAX_LINES]]
        if len(self.notices) > MAX_LINES:
            lines.append(f"and {len(self.notices) - MAX_LINES} more: see gpucheck status")
        return "\n".join([f"gpucheck on {self.sender}", *lines])

    def to_slack(self) -> dict[str, Any]:
        """Slack reads `<!channel>` and links even with markup off, unless these three are escaped.

        Other chat servers take the same JSON and may read a bare `@all`, so that sign goes in its wide form.
        """
        text = html.escape(self.text, quote=False).replace("@", "\N{FULLWIDTH COMMERCIAL AT}")
        return {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "text": self.text, "events": [notice._asdict() for notice in self.notices]}
