"""Timeouts and size limits for client connections. The app sees one that is cut off as a disconnect."""

import asyncio
import math
import selectors
import time
from typing import cast

import msgspec
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.server import ServerState

from gateway.core.errors import ApiError
from gateway.telemetry import log
from gateway.telemetry.report import new_request_id
from gateway.wire.errors import error_shape_for

KEEP_ALIVE = 620  # over a load balancer's idle timeout (Google's is 600 s), so that the balancer closes first
SEND_TIMEOUT = 30.0  # seconds by which a request may fall behind MIN_RATE
MIN_RATE = 4 << 10  # bytes of body a second
READ_TIMEOUT = 60.0  # seconds in which a client takes none of its answer
MAX_HEAD = 64 << 10
MAX_PIPELINED = 100

_NOT_HTTP = ApiError(400, "The request is not valid HTTP/1.1.", code="invalid_http")


class Connections(ServerState):
    """One worker's connections. They are checked together, so that no request pays for a timer."""

    def __init__(self, max_waiting: int) -> None:
        super().__init__()
        self.max_waiting = max_waiting
        self.keep_alive: float = KEEP_ALIVE
        self.waiting: dict[ClientConnection, None] = {}  # those without a whole request, the longest waiting first

    def all(self) -> list["ClientConnection"]:
        return cast(list[ClientConnection], list(self.connections))

    def sweep(self) -> None:
        now = time.monotonic()
        for connection in self.all():
            connection.check(now)

    def retire(self, grace: float) -> None:
        """From now on each reply has `Connection: close`, and a connection that is idle for `grace` is closed.

        Closing sooner could cut off the next request on it, which a proxy cannot safely send again.
        """
        self.lame_duck, self.keep_alive = True, grace
        for connection in self.all():
            connection.retire(grace)


class ClientConnection(HttpToolsProtocol):
    server_state: Connections
    _receiving = False
    _due = math.inf
    _head = 0  # bytes received since the last piece of a body or the last whole request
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
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as offer:
            self._decline_upgrade(data[offer.args[0] :])
        except HttpParserError:
            self.refuse(_NOT_HTTP)
        if self._head > MAX_HEAD:
            self.refuse(ApiError(431, f"The request's headers are over {MAX_HEAD >> 10}KB.", code="headers_too_large"))
        elif len(self.pipeline) > MAX_PIPELINED:
            self.transport.abort()

    def _should_upgrade(self) -> bool:
        return True  # so that uvicorn leaves such a request to `_decline_upgrade`

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2, at which the parser skips the body. Read the request again without the offer."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT" or len(self.pipeline) > MAX_PIPELINED:
            return self.refuse(_NOT_HTTP)
        headers = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser, self._head = HttpRequestParser(self), 0
        return self.data_received(b"%b %b HTTP/%b\r\n%b\r\n%b" % (method, self.url, version, headers, rest))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving = True
        self._wait(SEND_TIMEOUT)

    def on_body(self, body: bytes) -> None:
        cycle, self._head = self.cycle, 0
        if cycle.response_complete:  # the request was refused, so its body does not extend the deadline
            return
        self._due = min(self._due + len(body) / MIN_RATE, time.monotonic() + SEND_TIMEOUT)
        if cycle.body:
            cycle.body = bytearray(cycle.body) if isinstance(cycle.body, bytes) else cycle.body
            super().on_body(body)
        else:  # the first piece is passed on as it is; uvicorn would copy it twice
            cycle.body = body  # type: ignore[assignment]
            cycle.message_event.set()

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        self._receiving, self._head = False, 0
        if self.cycle.response_complete:
            self._wait(self.server_state.keep_alive)
        else:
            self._due = math.inf
            self.server_state.waiting.pop(self, None)

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():  # as uvicorn does, but without its timer, which `_wait` replaces
            self.flow.resume_reading()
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
        if unsent and now - self._unsent_since > READ_TIMEOUT:
            self.transport.abort()
        elif now > self._due and not self.flow.read_paused and not self._has_unread_request():
            self.refuse(ApiError(408, "The request came too slowly.", code="request_timeout"))

    def _has_unread_request(self) -> bool:
        """A busy worker may not yet have read a request that came in time. Closing would reset it."""
        if self._receiving or self.transport.is_closing():
            return False
        with selectors.PollSelector() as selector:  # unlike epoll it needs no file, and there may be none to spare
            selector.register(self.transport.get_extra_info("socket"), selectors.EVENT_READ)
            return bool(selector.select(0))

    def _wait(self, seconds: float) -> None:
        self._due = time.monotonic() + seconds
        waiting = self.server_state.waiting
        waiting.pop(self, None)
        waiting[self] = None
        if len(waiting) > self.server_state.max_waiting:
            next(iter(waiting)).refuse(ApiError(503, "The gateway has too many connections.", code="overloaded"))

    def refuse(self, error: ApiError) -> None:
        """Closes the connection. A request that is still arriving, and has no reply yet, gets the error first."""
        self.server_state.waiting.pop(self, None)
        cycle = self.cycle
        answered = cycle and cycle.response_started and (cycle.scope is self.scope or not cycle.response_complete)
        if self._receiving and not answered and not self.transport.is_closing():
            shape = error_shape_for(getattr(self, "url", b"").decode("latin-1"))  # unset until a request begins
            request_id, body = new_request_id(), msgspec.json.encode(shape(error))
            log.event("connection_refused", request_id=request_id, status=error.status, error=error.code)
            self.transport.write(
                STATUS_LINE[error.status]
                + b"content-type: application/json\r\nconnection: close\r\n"
                + b"x-request-id: %b\r\ncontent-length: %d\r\n\r\n%b" % (request_id.encode(), len(body), body)
            )
        self.transport.close()
