"""Runs the gateway as a process, or as several."""

import gc
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from uvicorn.config import STARTUP_FAILURE

from gateway.api.access import is_loopback
from gateway.config.settings import ConfigError
from gateway.server.app import App, create_app
from gateway.server.last_good import LastGood
from gateway.server.supervisor import Supervisor
from gateway.server.worker import BACKLOG, Worker
from gateway.telemetry import log
from gateway.transport.pool import Pool


def serve(config_path: Path, host: str, port: int, workers: int) -> None:
    """Serve until a signal says to stop. If it cannot begin, raises ConfigError or exits with a message."""
    log.install()
    public = not is_loopback(host)
    if workers == 1:
        _run(create_app(config_path, public=public), _listen(host, port, workers))
        return
    files, _ = LastGood.load(config_path, Pool(), public=public)
    if not Supervisor(partial(_work, files), _listen(host, port, workers), partial(_follow, files)).run(workers):
        sys.exit("The workers could not start. The log above says why.")


def _listen(host: str, port: int, workers: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot listen on {host}, port {port}: {error}")
    address = f"[{host}]" if ":" in host else host
    log.event("listening", url=f"http://{address}:{listener.getsockname()[1]}", workers=workers)
    return listener


def _follow(files: LastGood) -> None:
    """The supervisor follows edits too, so that a replacement worker has the last good version of a broken file."""
    with suppress(Exception):  # the workers get the same error, and log it
        files.read_keys()
        files.compile(Pool())


def _work(files: LastGood, listener: socket.socket) -> None:
    log.install()
    try:
        app = create_app(files)
    except ConfigError as error:
        log.event("start_refused", level="error", problems=[str(problem) for problem in error.problems])
        sys.exit(STARTUP_FAILURE)
    _run(app, listener)


def _run(app: App, listener: socket.socket) -> None:
    gc.freeze()  # what has been loaded is there for good, and need not be walked by every collection
    gc.set_threshold(25_000)  # the default of 700 walks each request's objects several times while they are in use
    # Once glibc has freed a block this large, it keeps twice as much for reuse. Otherwise it gives each large body's
    # pages back to the system, and takes a fault for every one of them in the next request.
    bytes(16 << 20)
    Worker(app, listener).run()
