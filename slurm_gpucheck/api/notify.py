"""A test message on every channel of `[notify]`."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.operations import NotifySettings
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.results import SCHEMA, Status
from slurm_gpucheck.monitoring.delivery import channels
from slurm_gpucheck.monitoring.notices import TEST, Message, Notice


class Delivery(NamedTuple):
    route: str  # `notify`, or `notify.routes.NAME`
    channel: str  # webhook or command
    problem: str = ""  # empty if the message went


class Deliveries(NamedTuple):
    deliveries: tuple[Delivery, ...]

    @property
    def status(self) -> Status:
        return Status.FAIL if any(delivery.problem for delivery in self.deliveries) else Status.PASS

    def to_json(self) -> dict[str, Any]:
        deliveries = [delivery._asdict() for delivery in self.deliveries]
        return {"schema": SCHEMA, "status": self.status.value, "deliveries": deliveries}


def notify(*, config: Config | None = None) -> Deliveries:
    """Sends a test message on every channel that the config has, once, and says how each went."""
    config = config or load_config()
    settings = config.section(NotifySettings)
    routes = {name: route for name, route in settings.all_routes().items() if channels(route)}
    if not routes:
        raise GpucheckError(f"{config.path} has no channel: set webhook_file or command under [notify]")
    cluster = settings.cluster
    if not cluster:
        with suppress(SlurmError):
            cluster = connect(config).site_config().text("ClusterName")
    deliveries = []
    for name, route in routes.items():
        notice = Notice(TEST, text=f"[{name}] gets {', '.join(route.severities)} messages here")
        for kind, channel in channels(route).items():
            try:
                channel(route, Message(os.uname().nodename, [notice], cluster))
                deliveries.append(Delivery(name, kind))
            except GpucheckError as error:
                deliveries.append(Delivery(name, kind, str(error)))
    return Deliveries(tuple(deliveries))
