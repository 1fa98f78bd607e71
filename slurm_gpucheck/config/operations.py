"""The `[metrics]` and `[notify]` tables."""

from typing import Any

from slurm_gpucheck.config.schema import Section, Setting, setting
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.system.locations import state_dir

# Most urgent first, which is their order in a message.
NOTICE_KINDS = tuple(
    "storm rack-fault error held job-hung job-requeued drained burn-in maintenance suspected remedy resumed "
    "storm-over rack-over".split()
)
SEVERITIES = ("critical", "warning", "info")


class MetricsSettings(Section):
    table = "metrics"

    textfile_dir: str = setting(
        "",
        "The folder of node_exporter's textfile collector. By default, `metrics` in the state folder. "
        "Hooks write there only if the config has a `[metrics]` table.",
    )
    port: int = setting(0, "The sweeper also serves its metrics over HTTP on this port. 0: off.", most=65535)
    address: str = setting("127.0.0.1", "The address that `port` is bound to.")

    @property
    def folder(self) -> str:
        return self.textfile_dir or f"{state_dir()}/metrics"

    def verify(self, where: str) -> None:
        if self.textfile_dir and not self.textfile_dir.startswith("/"):
            raise ConfigError(f"{where}.textfile_dir must be an absolute path")


class Route(Section):
    """Where messages go."""

    table = "notify.routes.NAME"

    webhook: str = setting("", "An http or https URL that takes Slack's incoming-webhook JSON.")
    webhook_file: str = setting(
        "", "A file that holds that URL. It keeps the secret out of a config that every node can read."
    )
    command: tuple[str, ...] = setting(
        (), "A program and its arguments, run with the message on standard input. No shell is involved."
    )
    command_input: str = setting("text", "The form of that input.", choices=("text", "json"))
    severities: tuple[str, ...] = setting(SEVERITIES, "The events that go this way.", choices=SEVERITIES)
    timeout_seconds: float = setting(10.0, "The limit on one delivery.", least=0.1, most=60)

    def verify(self, where: str) -> None:
        if self.webhook and self.webhook_file:
            raise ConfigError(f"set {where}.webhook or {where}.webhook_file, not both")
        if self.webhook and not self.webhook.lower().startswith(("http://", "https://")):
            raise ConfigError(f"{where}.webhook must start with https:// or http://")


class NotifySettings(Route):
    """The table is itself a route, and may hold more."""

    table = "notify"

    events: tuple[str, ...] = setting(
        ("storm", "error", "held", "job-hung", "job-requeued", "drained", "burn-in", "maintenance"),
        "What is worth a message. `drained` includes `rack-fault`, which stands for a rack's drains.",
        choices=NOTICE_KINDS,
    )
    group_seconds: float = setting(
        60.0,
        "Events wait until none has come for this long, or five times as long in all, and go as one message.",
        most=3600,
    )
    cluster: str = setting("", "The name at the head of each message. By default, Slurm's ClusterName.")
    routes: dict[str, Any] = setting(
        {}, "More channels, each a table with its own `severities`.", item=object
    )

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        return Route.declared() | super().declared()

    def verify(self, where: str) -> None:
        super().verify(where)
        self.all_routes()

    def all_routes(self) -> dict[str, Route]:
        """By the name of their table."""
        tables = {f"{self.table}.routes.{name}": keys for name, keys in self.routes.items()}
        return {self.table: self} | {name: Route(keys, name) for name, keys in tables.items()}
