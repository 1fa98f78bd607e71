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
TEST = "test"  # the kind of the message that `gpucheck notify --test` sends
_NEVER_MERGED = ("job-hung", "job-requeued", "rack-fault", "rack-over")
_HEADINGS = {
    "storm": "Storm, hooks have stopped draining",
    "rack-fault": "Rack fault",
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
    "rack-over": "Rack fault over",
    TEST: "Test message",
}
_CRITICAL = ("storm", "rack-fault", "error")
_NEEDS_A_PERSON = ("held", "job-hung", "job-requeued")
_NEXT_STEPS = {
    "storm": "look for a cause that they share, such as a switch or a file server",
    "rack-fault": "repair the switch and reset the GPUs; no GPU needs replacing for this",
    "error": "see `journalctl -u gpucheck-sweeper` and `gpucheck doctor`",
    "held": "`gpucheck why {node}`, repair it, then `gpucheck release {node}`",
    "job-hung": "`gpucheck job` with its id",
    "drained": "nothing yet, as the sweeper tests it",
}


class Notice(NamedTuple):
    kind: str  # one of NOTICE_KINDS
    nodes: tuple[str, ...] = ()
    check: str = ""
    text: str = ""
    needs_repair: bool = False  # a drain that the sweeper will not test, such as for an `rma`

    @property
    def severity(self) -> str:
        if self.kind in _CRITICAL:
            return "critical"
        return "warning" if self.needs_repair or self.kind in _NEEDS_A_PERSON else "info"

    @property
    def next_step(self) -> str:
        step = _NEXT_STEPS.get("held" if self.needs_repair else self.kind, "")
        return step.format(node=self.nodes[0] if len(self.nodes) == 1 else "NODE")

    def to_json(self) -> dict[str, Any]:
        facts = {"kind": self.kind, "nodes": self.nodes, "check": self.check, "text": self.text}
        return facts | {"severity": self.severity, "next_step": self.next_step}

    @property
    def line(self) -> str:
        cause = f" [{self.check}]" if self.check else ""
        where = f"{one_line(fold(self.nodes), 300)} ({len(self.nodes)})" if self.nodes else ""
        details = " - ".join(filter(None, [where, one_line(self.text, 300)]))
        line = one_line(f"{_HEADINGS[self.kind]}{cause}: {details}".removesuffix(": "))
        return f"{line.removesuffix('.')}. Next: {self.next_step}." if self.next_step else line


def merged(notices: Iterable[Notice]) -> list[Notice]:
    """One notice for each kind and check, most urgent first. A storm takes in the drains that led to it."""
    groups: dict[tuple[str, str], list[Notice]] = defaultdict(list)
    for notice in notices:
        subject = notice.text if notice.kind in _NEVER_MERGED else notice.check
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
    text = f"{first.text}, and others" if differ else first.text
    needs_repair = first.kind == "drained" and any(notice.needs_repair for notice in group)
    return first._replace(nodes=nodes, text=text, needs_repair=needs_repair)


class Message(NamedTuple):
    sender: str
    notices: list[Notice]
    cluster: str = ""

    @property
    def text(self) -> str:
        lines = [notice.line for notice in self.notices[:MAX_LINES]]
        if len(self.notices) > MAX_LINES:
            lines.append(f"and {len(self.notices) - MAX_LINES} more: see gpucheck status")
        head = f"gpucheck on {self.sender}"
        return "\n".join([f"{head}, cluster {self.cluster}" if self.cluster else head, *lines])

    def to_slack(self) -> dict[str, Any]:
        """Slack reads `<!channel>` and links even with markup off, unless these three are escaped.

        Other chat servers take the same JSON and may read a bare `@all`, so that sign goes in its wide form.
        """
        text = html.escape(self.text, quote=False).replace("@", "\N{FULLWIDTH COMMERCIAL AT}")
        return {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}

    def to_json(self) -> dict[str, Any]:
        events = [notice.to_json() for notice in self.notices]
        return {"schema": SCHEMA, "cluster": self.cluster, "text": self.text, "events": events}
