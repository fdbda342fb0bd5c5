"""One process that serves requests, and how it stops without cutting an answer off."""

import asyncio
import logging
import math
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn

from gateway.api.open_runs import shutting_down
from gateway.server.app import App
from gateway.server.connections import ClientConnection, Connections
from gateway.telemetry import log

BACKLOG = 4096
GRACE = 1.0  # seconds: for requests already on their way at SIGTERM, and again for the final errors to be read
_MAX_WAITING = 10_000
_ACCEPTS_PER_ITERATION = 16
_POLL = 0.05


class Worker(uvicorn.Server):
    server_state: Connections

    def __init__(self, app: App, listener: socket.socket) -> None:
        config = uvicorn.Config(
            app,
            http=ClientConnection,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_graceful_shutdown=int(GRACE),
        )
        super().__init__(config)
        self._gateway = app.gateway
        self._listener = listener
        listener.setblocking(False)  # or each `dup` would make it blocking, for the other workers too
        files = _raise_open_file_limit(self._gateway.snapshot.settings.config.max_runs)
        self.server_state = Connections(max_waiting=min(_MAX_WAITING, files // 2))
        self._stop_requested_at = math.inf
        self._grace = GRACE
        self._forced = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # uvloop accepts one connection from a socket per loop iteration, so a busy worker would leave a burst queueing.
        await super().startup([self._listener.dup() for _ in range(_ACCEPTS_PER_ITERATION)])

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn's handler raises the signal again at the end, so a clean stop would not exit with 0.
        with on_stop_signals(self._stop):
            yield

    def _stop(self, number: int) -> None:
        now = time.monotonic()
        if not self.should_exit:
            self.should_exit, self._stop_requested_at = True, now
            self._grace = 0 if number == signal.SIGINT else GRACE
            self._gateway.runs.ready = False
        elif number == signal.SIGINT and now > self._stop_requested_at + 0.2:  # a second Ctrl-C, not the first relayed
            self._forced = True

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            self.server_state.sweep()
            if (supervisor := multiprocessing.parent_process()) and not supervisor.is_alive():
                self._stop(signal.SIGTERM)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        timeout = self._gateway.snapshot.settings.config.shutdown_timeout
        log.event("stopping", open_runs=len(self._gateway.runs), shutdown_timeout=timeout)
        self.server_state.retire(self._grace)
        await asyncio.sleep(min(self._grace, timeout))
        await self._stop_listening()
        await self._wait_until_idle(lambda: self._forced or time.monotonic() > self._stop_requested_at + timeout)
        await self._end_open_runs()
        await super().shutdown()

    async def _stop_listening(self) -> None:
        """Accepts the queued connections first: closing the socket would reset them, though their requests are sent."""
        queued = []
        for server in self.servers:
            server.close()
        with suppress(OSError), self._listener:
            while True:
                queued.append(self._listener.accept()[0])
        for accepted in queued:
            with suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(
                    lambda: ClientConnection(self.config, self.server_state, self.lifespan.state), accepted
                )

    async def _wait_until_idle(self, too_late: Callable[[], bool]) -> None:
        while (self.server_state.connections or len(self._gateway.runs)) and not too_late():
            self.server_state.sweep()
            await asyncio.sleep(_POLL)

    async def _end_open_runs(self) -> None:
        """Ends each run with an error, after its writes in flight. Only a write is waited for, never a client."""
        ending = asyncio.create_task(self._gateway.runs.end_all())
        for connection in list(self.server_state.waiting):
            connection.refuse(shutting_down())
        deadline = time.monotonic() + GRACE
        await self._wait_until_idle(lambda: time.monotonic() > deadline)
        while not ending.done():
            for connection in self.server_state.all():
                if connection.transport.get_write_buffer_size():
                    connection.transport.abort()
            await asyncio.wait([ending], timeout=_POLL)


@contextmanager
def on_stop_signals(stop: Callable[[int], None]) -> Iterator[None]:
    def handle(number: int, _: object) -> None:
        # With no terminal, SIGHUP conventionally asks for a reload. It is ignored, since reloads are automatic.
        if number in (signal.SIGINT, signal.SIGTERM) or on_terminal:
            stop(number)

    on_terminal = os.isatty(2)
    numbers = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _raise_open_file_limit(max_runs: int) -> int:
    """Raises the limit as far as allowed, since 500 streams would use up the usual 1,024. Returns the new one."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 8 * max_runs + 2 * _MAX_WAITING
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted if hard < 0 else min(wanted, hard)), hard))
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files < 2 * max_runs:
        logging.getLogger("toolway").warning(
            "The limit of %d open files is too low for max_runs: %d. Raise it, or lower max_runs.", files, max_runs
        )
    return files
