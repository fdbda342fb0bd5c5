"""Carries the SDK's HTTP requests over the gateway's own connections, which never send anything twice."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar

import httpx2
from msgspec import Struct

from gateway.tools.http.request import Request
from gateway.tools.large_replies import ReplyQuota
from gateway.tools.mcp.lines import LineDecoder
from gateway.tools.results import MAX_PARSED
from gateway.transport.connection import Connection
from gateway.transport.pool import Lost, NotSent
from gateway.transport.reply import Reply
from gateway.transport.retry_after import retry_after

_DELETE_TIMEOUT = 2  # the SDK would wait without end for a session's end to be confirmed
_PASSED_ON = ("mcp-", "accept", "content-type", "last-event-id")


class Delivery(Struct):
    """How one call is to be sent, and what became of it. The SDK's errors do not say whether a request left."""

    connection: Connection
    request: Request | None  # its URL and headers, over HTTP
    writes: bool = False
    headers: Mapping[str, str] = {}  # its trace and its idempotency key, which no handshake may carry
    quota: ReplyQuota | None = None
    waiting_for: str = ""  # why it has not been handed to a session yet
    session_replaced: bool = False  # the caller's previous call went to a session that has ended
    begun: bool = False  # its first HTTP request has started; the fields below are about that one
    not_sent: str = ""  # why it never left
    status: int = 200
    retry_after: float = 0


current: ContextVar[Delivery | None] = ContextVar("delivery", default=None)


class HttpTransport(httpx2.AsyncBaseTransport):
    """One session's transport. `connection` and `handshake` serve the requests that belong to no call."""

    def __init__(self, connection: Connection, handshake: Request) -> None:
        self.connection = connection
        self.handshake = handshake
        self.last_fault = ""
        self.has_session = False
        self._endpoint = ""  # where the handshake's redirects led, so that calls need follow none

    def client(self) -> httpx2.AsyncClient:
        client = httpx2.AsyncClient(transport=self, trust_env=False)
        client.headers.clear()  # the connection has defaults of its own
        return client

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        content = await request.aread()
        delivery = current.get() or Delivery(self.connection, None)
        first, delivery.begun = not delivery.begun, True  # later ones resume its stream, or cancel it
        own = delivery.request or self.handshake
        endpoint = self._endpoint or str(request.url).partition("?")[0]
        url = endpoint + "".join(own.url.partition("?")[1:])
        headers = {name.lower(): value for name, value in {**delivery.headers, **own.headers}.items()}
        headers |= {name: value for name, value in request.headers.items() if name.startswith(_PASSED_ON)}
        try:
            async with asyncio.timeout(_DELETE_TIMEOUT if request.method == "DELETE" else None):
                reply = await delivery.connection.send(request.method, url, headers, content, write=delivery.writes)
        except NotSent as error:
            self.last_fault = str(error)
            if first:
                delivery.not_sent = str(error)
            raise httpx2.ConnectError(str(error)) from None
        except Lost as error:
            raise httpx2.ReadError(str(error)) from None
        if first:
            delivery.status = reply.status
            delivery.retry_after = (retry_after(reply.headers) or 0) if reply.status >= 300 else 0
        if request.method == "POST":
            self.last_fault = f"HTTP {reply.status}" if reply.status >= 300 else ""
            self._endpoint = self._endpoint or ("" if self.last_fault else endpoint)
            self.has_session |= "mcp-session-id" in reply.headers
        passed_on = _PASSED_ON if self._endpoint else (*_PASSED_ON, "location")
        kept = {name: value for name, value in reply.headers.items() if name.lower().startswith(passed_on)}
        stream = _Stream(reply, delivery.quota)
        return httpx2.Response(reply.status, headers=httpx2.Headers(kept, "utf-8"), stream=stream)


class _Stream(httpx2.AsyncByteStream):
    def __init__(self, reply: Reply, quota: ReplyQuota | None) -> None:
        self._quota = quota
        self._reply = reply

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, lines = 0, LineDecoder()
        try:
            while data := await self._reply.read():
                size += len(data)
                if size > MAX_PARSED:
                    raise httpx2.ReadError("the reply is too large")
                if self._quota:
                    await self._quota.hold(size)
                yield lines.decode(data).encode()
            yield lines.decode(b"", final=True).encode()
        except Lost as error:
            raise httpx2.ReadError(str(error)) from None

    async def aclose(self) -> None:
        self._reply.release()
