"""Runs the gateway as a process."""

from pathlib import Path

import uvicorn

from gateway.server.access import is_loopback
from gateway.server.app import create_app
from gateway.telemetry import log


class StartupError(Exception):
    pass


def serve(config_path: Path, host: str, port: int, workers: int) -> None:
    log.install()
    app = create_app(config_path, public=not is_loopback(host))
    uvicorn.run(app, host=host, port=port, log_config=None, access_log=False)
