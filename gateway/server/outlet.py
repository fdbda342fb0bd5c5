"""Carries an answer from its run to the client's connection."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import msgspec
from sse_starlette import EventSourceResponse
from sse_starlette.sse import AppStatus
from starlette.types import Receive, Scope, Send

from gateway.protocol.answer import Body, StreamedAnswer
from gateway.protocol.errors import ApiError

KEEP_ALIVE = 15.0
_JSON = {"content-type": "application/json"}
_EVENTS = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-store"}

AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]  # runs end their own streams


async def send_whole(send: Send, status: int, headers: Mapping[str, str], body: bytes) -> None:
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    raw.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": status, "headers": raw})
    await send({"type": "http.response.body", "body": body})


async def send_error(send: Send, error: ApiError, headers: Mapping[str, str]) -> None:
    await send_whole(send, error.status, {**headers, **error.headers, **_JSON}, msgspec.json.encode(error.body()))


class PlainOutlet:
    def __init__(self, answer: Body, scope: Scope, receive: Receive, send: Send) -> None:
        self._answer = answer
        self._scope = scope
        self._receive = receive
        self._send = send
        self._left = self._sent = False

    async def attend(self, on_leave: Callable[[], None]) -> None:
        """Stay with the connection until the reply has been sent or the client has left."""
        await self._receive()  # with the body read, the one message still to come is the disconnect
        self._on_disconnect(on_leave)

    def _on_disconnect(self, on_leave: Callable[[], None]) -> None:
        if not self._sent:  # uvicorn reports the end of the reply as a disconnect too
            self._left = True
            on_leave()

    async def flush(self) -> None:
        pass

    def flush_soon(self) -> None:
        pass

    def expect_silence(self) -> None:
        pass

    async def end(self, error: ApiError | None) -> bool:
        await self._send_rest(error)
        self._sent = True
        return not self._left

    async def _send_rest(self, error: ApiError | None) -> None:
        if error:
            await send_error(self._send, error, self._answer.headers)
        else:
            await send_whole(self._send, 200, self._answer.headers | _JSON, self._answer.body)


class StreamOutlet(PlainOutlet):
    """sse-starlette keeps the stream: its headers, keep-alives and end. The run sends its events itself, since
    passing each through a second task costs a third of all that a token costs."""

    _answer: StreamedAnswer

    def __init__(self, answer: StreamedAnswer, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__(answer, scope, receive, send)
        loop = asyncio.get_running_loop()
        self._due: asyncio.Future[None] = loop.create_future()  # the headers, unless the reply has ended without
        self._opened: asyncio.Future[None] | None = None
        self._is_open = self._ended = False
        self._closed: asyncio.Future[None] = loop.create_future()
        self._sending = False
        self._flusher: asyncio.Task[None] | None = None
        self._silence: asyncio.TimerHandle | None = None

    async def attend(self, on_leave: Callable[[], None]) -> None:
        watcher = asyncio.ensure_future(self._receive())
        watcher.add_done_callback(lambda _: self._on_disconnect(on_leave))
        await self._due
        if self._ended:
            await watcher
            return
        self._opened = asyncio.get_running_loop().create_future()
        try:
            response = EventSourceResponse(
                self._hold_open(), headers=self._answer.headers, ping=KEEP_ALIVE, ping_message_factory=self._keep_alive
            )
            await response(self._scope, self._receive, self._send)
        finally:
            _resolve(self._opened)

    async def _hold_open(self) -> AsyncIterator[bytes]:
        self._is_open = True
        self.flush_soon()
        _resolve(self._opened)
        await self._closed
        return
        yield

    def _keep_alive(self) -> Any:
        return b"" if self._closed.done() else self._answer.keep_alive()

    async def flush(self) -> None:
        if not self._is_open:
            if self._answer.begun:
                _resolve(self._due)
            return
        while self._sending and self._flusher:  # it is waiting for a slow reader
            await asyncio.shield(self._flusher)
        self._sending = True
        try:
            while events := self._answer.take():
                await self._send({"type": "http.response.body", "body": events, "more_body": True})
        finally:
            self._sending = False

    def flush_soon(self) -> None:
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush_unless_sending())

    async def _flush_unless_sending(self) -> None:
        if not self._sending:
            await self.flush()

    def expect_silence(self) -> None:
        if self._silence is None and not self._answer.begun:
            self._silence = asyncio.get_running_loop().call_later(KEEP_ALIVE, self._begin)

    def _begin(self) -> None:
        self._answer.begin()
        _resolve(self._due)

    async def _send_rest(self, error: ApiError | None) -> None:
        if self._silence:
            self._silence.cancel()
        if error and self._answer.begun:
            self._answer.fail(error)
        if self._opened:
            await self._opened
            await self.flush()
            _resolve(self._closed)
            return
        self._ended = True
        _resolve(self._due)
        if self._answer.begun:  # the run was over before its headers could go, so there is no stream to keep
            await send_whole(self._send, 200, self._answer.headers | _EVENTS, self._answer.take())
        else:
            await super()._send_rest(error)


def _resolve(future: asyncio.Future[None] | None) -> None:
    if future and not future.done():
        future.set_result(None)
