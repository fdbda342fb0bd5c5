"""Sends a run's response to its client, whole or as a stream."""

import asyncio
from collections.abc import Callable, Mapping

import msgspec
from starlette.types import Receive, Send

from gateway.core.encoder import ResponseBody, StreamEncoder
from gateway.core.errors import ApiError
from gateway.core.responder import Responder
from gateway.wire.errors import ErrorShape

KEEP_ALIVE = 15.0
_JSON = (b"content-type", b"application/json")
_EVENT_STREAM = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
}


def _encoded(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return list(zip(map(str.encode, headers), map(str.encode, headers.values()), strict=True))


async def send_whole(send: Send, status: int, headers: Mapping[str, str], body: bytes) -> None:
    """Send a JSON reply."""
    raw = [*_encoded(headers), _JSON, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": raw})
    await send({"type": "http.response.body", "body": body})


async def send_error(send: Send, error: ApiError, headers: Mapping[str, str], shape: ErrorShape) -> None:
    await send_whole(send, error.status, {**headers, **error.headers}, msgspec.json.encode(shape(error)))


class PlainResponder(Responder):
    def __init__(self, response: ResponseBody, send: Send, error_shape: ErrorShape) -> None:
        self.response = response
        self._send = send
        self._error_shape = error_shape
        self._left = self._sent = False

    async def listen_for_disconnect(self, receive: Receive, on_leave: Callable[[], None]) -> None:
        """Stay with the connection until the reply has been sent or the client has left."""
        await receive()  # with the body read, all that can still come is the disconnect, which ends a reply too
        if not self._sent:
            self._left = True
            on_leave()

    async def end(self, error: ApiError | None) -> bool:
        await self._send_rest(error)
        self._sent = True
        return not self._left

    async def _send_rest(self, error: ApiError | None) -> None:
        if error:
            await send_error(self._send, error, self.response.headers, self._error_shape)
        else:
            await send_whole(self._send, 200, self.response.headers, self.response.body)


class StreamResponder(PlainResponder):
    """Sends a stream with no task of its own: the code that makes an event sends it, and a timer sends keep-alives.

    sse-starlette would take four tasks a stream: a third more memory, and an eighth more CPU in a tool loop.
    """

    response: StreamEncoder

    def __init__(self, response: StreamEncoder, send: Send, error_shape: ErrorShape) -> None:
        super().__init__(response, send, error_shape)
        self._started = self._sending = self._ending = False
        self._unsent = b""
        self._flusher: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def flush(self) -> None:
        while self._sending and self._flusher:  # it is waiting for a slow reader
            await asyncio.shield(self._flusher)
        self._sending = True
        try:
            if not self._started and self.response.begun:
                await self._start()
            while events := self._unsent + self.response.take():
                self._unsent = b""
                await self._send({"type": "http.response.body", "body": events, "more_body": True})
        finally:
            self._sending = False

    def try_flush(self) -> bool:
        if self._sending or self._unsent or not self._started:
            return False
        if events := self.response.take():
            # uvicorn's `send` runs to its end in one step, unless it first has to wait for a slow reader.
            sending = self._send({"type": "http.response.body", "body": events, "more_body": True}).__await__()
            for _ in sending:
                sending.close()
                self._unsent = events
                return False
        return True

    def flush_soon(self) -> None:
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush_unless_sending())

    def expect_silence(self) -> None:
        if not (self._timer or self._ending):
            self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE, self._keep_alive)

    async def _start(self) -> None:
        headers = _encoded(self.response.headers | _EVENT_STREAM)
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        self._started = True
        self.expect_silence()

    async def _flush_unless_sending(self) -> None:
        if not self._sending:
            await self.flush()

    def _keep_alive(self) -> None:
        self.response.keep_alive()
        self.flush_soon()
        self._timer = None
        self.expect_silence()

    async def _send_rest(self, error: ApiError | None) -> None:
        self._ending = True
        if self._timer:
            self._timer.cancel()
        if self.response.begun:
            if error:
                self.response.fail(error)
            if self._sending or self._unsent or not self._started:
                await self.flush()
            await self._send({"type": "http.response.body", "body": self.response.take()})
        else:
            await super()._send_rest(error)
