"""A real HTTP server on loopback, in its own thread, that plays a model or an API."""

import asyncio
import inspect
import json
import threading
import time
from dataclasses import dataclass

from aiohttp import web

PATIENCE = 60  # seconds for what is sure to happen, however slow the machine


@dataclass
class Seen:
    """A request that the server received."""

    method: str
    path: str  # as sent, with the query
    headers: dict
    body: bytes
    request: web.Request

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def query(self):
        return self.request.query

    def drop(self):
        if transport := self.request.transport:  # unless the sender has left
            transport.abort()


class Gate:
    """Holds a handler until the test opens it."""

    def __init__(self):
        self._open = threading.Event()

    def open(self):
        self._open.set()

    async def wait(self):
        while not self._open.is_set():
            await asyncio.sleep(0.005)


class Backend:
    """`backend.on("GET /orders/A-1", reply)`; a reply is JSON data, a web.Response, or a function of the Seen."""

    def __init__(self, tls=None):
        self.seen = []
        self.abandoned = []  # requests whose sender left before the reply was whole
        self.routes = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = self._run(self._start(tls))
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self, tls):
        app = web.Application(client_max_size=1 << 28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls, backlog=2048).start()
        return self._runner.addresses[0][1]

    def on(self, route, reply):
        """`route` is "METHOD /path", or "*" for the rest."""
        self.routes[route] = reply

    def sent(self, method):
        return [seen for seen in self.seen if seen.method == method]

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        try:
            seen = Seen(request.method, request.raw_path, headers, await request.read(), request)
        except ConnectionError:  # which aiohttp would log as a crash
            raise asyncio.CancelledError from None
        self.seen.append(seen)
        reply = self.routes.get(f"{request.method} {request.path}", self.routes.get("*", web.Response(status=404)))
        try:
            while callable(reply) or asyncio.iscoroutine(reply):
                reply = reply(seen) if callable(reply) else await reply
        except (asyncio.CancelledError, ConnectionError):
            self.abandoned.append(seen)
            raise asyncio.CancelledError from None
        if isinstance(reply, web.Response):  # a copy, since aiohttp sends a response only once
            return web.Response(status=reply.status, body=reply.body, headers=reply.headers)
        return reply if isinstance(reply, web.StreamResponse) else web.json_response(reply)

    async def _stop(self):
        for connection in self._runner.server.connections:
            if connection.transport and connection.transport.get_extra_info("sslcontext"):
                connection.transport.abort()  # closing TLS politely would outlast the loop
        await self._runner.cleanup()

    def close(self):
        if self._loop.is_closed():
            return
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def streamed(*pieces, content_type="text/event-stream"):
    """A reply that writes each piece on its own. A piece is bytes, a Gate to wait at, or None to disconnect."""

    async def reply(seen):
        response = web.StreamResponse(headers={"content-type": content_type})
        await response.prepare(seen.request)
        for piece in pieces:
            if isinstance(piece, Gate):
                await piece.wait()
            elif piece is None:
                await asyncio.sleep(0.02)
                seen.drop()
            else:
                await response.write(piece)
        return response

    return reply


def eventually(condition, timeout=PATIENCE):
    """Wait for `condition()` to be true, and return it."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
        pause = min(1.2 * pause, 0.05)  # so that asking leaves the processor to what is waited for
    return value


async def until(condition):
    """`eventually` for async tests. The condition may be async too."""
    deadline = time.monotonic() + PATIENCE
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.005)
