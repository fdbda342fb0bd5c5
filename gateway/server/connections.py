"""Bounds on what a client can hold without getting on with it. To the app, one that is cut off has simply left."""

import asyncio
import math
import time
from http import HTTPStatus
from typing import cast

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from gateway.protocol.errors import ApiError

KEEP_ALIVE = 620  # longer than a load balancer's (Google's is 600 s), which else sends requests into a closing line
SEND_PATIENCE = 30.0  # seconds by which a request may fall behind MIN_RATE
MIN_RATE = 4 << 10  # bytes of body a second
READ_PATIENCE = 60.0  # seconds in which a client takes none of its answer
MAX_HEAD = 64 << 10
MAX_PIPELINED = 100


class Connections(ServerState):
    """One worker's connections. They are checked together, so that no request pays for a timer."""

    def __init__(self, max_waiting: int) -> None:
        super().__init__()
        self.max_waiting = max_waiting
        self.keep_alive: float = KEEP_ALIVE
        self.waiting: dict[Connection, None] = {}  # those without a whole request, the longest waiting first

    def all(self) -> list["Connection"]:
        return cast(list[Connection], list(self.connections))

    def sweep(self) -> None:
        now = time.monotonic()
        for connection in self.all():
            connection.check(now)

    def retire(self, grace: float) -> None:
        """From now on each reply says that it is its line's last, and a line that is idle for `grace` is closed.

        To close one sooner is to race the next request on it, which a proxy cannot safely send again.
        """
        self.lame_duck, self.keep_alive = True, grace
        for connection in self.all():
            connection.retire(grace)


class Connection(HttpToolsProtocol):
    server_state: Connections
    _receiving = False
    _due = math.inf
    _head = 0  # bytes that the parser holds, since it last handed something on
    _unsent = 0
    _unsent_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait(self.server_state.keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        self.server_state.waiting.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head += len(data)
        super().data_received(data)
        if self._head > MAX_HEAD:
            self.refuse(ApiError(431, f"The request's headers are over {MAX_HEAD >> 10}KB.", code="headers_too_large"))
        elif len(self.pipeline) > MAX_PIPELINED:
            self.transport.abort()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving = True
        self._wait(SEND_PATIENCE)

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._head = 0
        if not self.cycle.response_complete:  # the body of a refused request earns no time
            self._due = min(self._due + len(body) / MIN_RATE, time.monotonic() + SEND_PATIENCE)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._receiving, self._head = False, 0
        if self.cycle.response_complete:
            self._wait(self.server_state.keep_alive)
        else:
            self._due = math.inf
            self.server_state.waiting.pop(self, None)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and not self._receiving and not self.transport.is_closing():
            self._wait(self.server_state.keep_alive)

    def retire(self, within: float) -> None:
        super().retire(within)
        if self in self.server_state.waiting and not self._receiving:
            self._wait(within)

    def check(self, now: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent != self._unsent:
            self._unsent, self._unsent_since = unsent, now
        if unsent and now - self._unsent_since > READ_PATIENCE:
            self.transport.abort()
        elif now > self._due and not self.flow.read_paused:
            self.refuse(ApiError(408, "The request came too slowly.", code="request_timeout"))

    def _wait(self, seconds: float) -> None:
        self._due = time.monotonic() + seconds
        waiting = self.server_state.waiting
        waiting.pop(self, None)
        waiting[self] = None
        if len(waiting) > self.server_state.max_waiting:
            next(iter(waiting)).refuse(ApiError(503, "The gateway has too many connections.", code="overloaded"))

    def refuse(self, error: ApiError) -> None:
        """Close the line, saying why if a request is under way and nothing else is being said."""
        self.server_state.waiting.pop(self, None)
        cycle = self.cycle
        answered = cycle and cycle.response_started and (cycle.scope is self.scope or not cycle.response_complete)
        if self._receiving and not answered and not self.transport.is_closing():
            body = msgspec.json.encode(error.body())
            self.transport.write(
                b"HTTP/1.1 %d %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b"
                % (error.status, HTTPStatus(error.status).phrase.encode(), len(body), body)
            )
        self.transport.close()
