"""A model's reply as it comes in, within the limits of size and idle time."""

import asyncio
import math
import time
from contextlib import suppress

from gateway.transport.pool import Lost
from gateway.transport.reply import Reply, Take, TooLarge

MAX_REPLY = 256 << 20
LINGER = 0.1  # seconds to wait, after a stream's last event, for the end of the body that frees the connection


class IdleTimeout:
    """Inside `with`, raises TimeoutError `seconds` after the time in `since`. Setting that costs no new timer."""

    def __init__(self, seconds: float) -> None:
        self.since = time.monotonic()  # infinite while the clock is stopped
        self._seconds = seconds
        self._expired = False

    def __enter__(self) -> "IdleTimeout":
        task = asyncio.current_task()
        assert task
        self._task, self._cancellations = task, task.cancelling()
        self._timer = task.get_loop().call_later(self._seconds, self._check)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._timer.cancel()
        if self._expired and self._task.uncancel() <= self._cancellations and kind is asyncio.CancelledError:
            raise TimeoutError

    def _check(self) -> None:
        if (left := self.since + self._seconds - time.monotonic()) > 0:
            self._timer = self._task.get_loop().call_later(min(left, self._seconds), self._check)
        else:
            self._expired = self._task.cancel()


class Incoming:
    """Reads a reply's body. The idle clock runs only in `read` and `pass_to`, so a slow client does not count."""

    def __init__(self, reply: Reply, idle: IdleTimeout) -> None:
        self._reply = reply
        self._idle = idle
        self._room = MAX_REPLY

    async def read(self) -> bytes:
        self._idle.since = time.monotonic()
        data = await self._reply.read()
        self._idle.since = math.inf
        return self._counted(data)

    async def pass_to(self, take: Take) -> None:
        """See `Reply.pass_to`. Past the limit of size it returns, and the next `read` raises."""

        def counted(data: bytes) -> bool:
            self._idle.since = time.monotonic()
            self._room -= len(data)
            return take(data) and self._room >= 0

        self._idle.since = time.monotonic()
        await self._reply.pass_to(counted)
        self._idle.since = math.inf

    async def read_by(self, deadline: float) -> bytes:
        """Read data that the reply can do without. If it is late or lost, the body counts as ended."""
        with suppress(TimeoutError, Lost):
            async with asyncio.timeout(deadline - time.monotonic()):
                return self._counted(await self._reply.read())
        return b""

    async def rest(self, start: bytes = b"") -> bytes:
        pieces = [start]
        while not self._reply.at_end():
            pieces.append(await self.read())
        return b"".join(pieces)

    async def drain(self) -> None:
        deadline = time.monotonic() + LINGER
        while not self._reply.at_end() and await self.read_by(deadline):
            pass

    def _counted(self, data: bytes) -> bytes:
        self._room -= len(data)
        if self._room < 0:
            raise TooLarge(b"")
        return data
