"""Getting the sweeper's metrics to Prometheus: a textfile, and HTTP if the site asks for it."""

import logging
import os
import threading
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, generate_latest, start_http_server

from slurm_gpucheck.config.operations import MetricsSettings
from slurm_gpucheck.hook.textfile import publish

log = logging.getLogger(__name__)

FILE_NAME = "gpucheck-sweeper.prom"
CLOSE_SECONDS = 3.0


class Exporter:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        self._settings = MetricsSettings()
        self._server: WSGIServer | None = None
        self._writer: threading.Thread | None = None
        self._last_error = ""

    def configure(self, settings: MetricsSettings) -> None:
        moved = (settings.address, settings.port) != (self._settings.address, self._settings.port)
        self._settings = settings
        if moved:
            self._stop_serving()
        if settings.port and not self._server:
            try:
                self._server, _ = start_http_server(settings.port, settings.address, self._registry)
            except OSError as error:
                log.error("metrics are not served on %s:%d: %s", settings.address, settings.port, error)

    def refresh(self) -> None:
        """Rewrites the file from a thread, so that a hung file system costs metrics and nothing else."""
        if not (self._writer and self._writer.is_alive()):
            self._writer = threading.Thread(target=self._write, name="metrics", daemon=True)
            self._writer.start()

    def close(self) -> None:
        if self._writer:
            self._writer.join(CLOSE_SECONDS)
            self.refresh()
            self._writer.join(CLOSE_SECONDS)
        self._stop_serving()

    def _write(self) -> None:
        path = os.path.join(self._settings.folder, FILE_NAME)
        problem = ""
        try:
            publish(path, generate_latest(self._registry).decode())
        except OSError as error:
            problem = f"metrics not written to {path}: {error.strerror}"
        if problem and problem != self._last_error:
            log.error("%s", problem)
        self._last_error = problem

    def _stop_serving(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
