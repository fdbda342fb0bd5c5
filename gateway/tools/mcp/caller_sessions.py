"""The sessions that callers have to themselves with one MCP server, up to a cap."""

import asyncio
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable

from gateway.telemetry import log
from gateway.tools.mcp.session import Session
from gateway.transport.pool import NotSent

_POLL = 0.05
_MAX_REMEMBERED = 10_000  # callers whose last session is known


class CallerSessions:
    """Sessions by caller. To make room, one is closed and a new one opened: none passes to another caller."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._by_scope: dict[str, Session] = {}
        self._open: set[Session] = set()  # with those that are closing, whose processes still count
        self._last_used: OrderedDict[str, weakref.ref[Session]] = OrderedDict()
        self._queue = asyncio.Lock()
        self._closed = False

    def find(self, scope: str) -> Session | None:
        session = self._by_scope.get(scope)
        return session if session and not session.ending else None

    async def open(self, scope: str, start: Callable[[], Session], min_idle: float) -> Session:
        """Waits for room, first come first served. Only a session unused for `min_idle` seconds is closed for it."""
        async with self._queue:
            while not (session := self.find(scope)) and len(self._open) >= self._cap:
                self._evict(min_idle)
                await asyncio.sleep(_POLL)
            if self._closed:
                raise NotSent("the gateway has closed its connections to the MCP server")
            if not session:
                session = self._by_scope[scope] = start()
                self._open.add(session)
                session.task.add_done_callback(lambda _: self._forget(scope, session))
            return session

    def note_use(self, scope: str, session: Session) -> bool:
        """Remember the caller's session, and return whether its previous call went to another."""
        last = self._last_used.pop(scope, None)
        self._last_used[scope] = weakref.ref(session)
        if len(self._last_used) > _MAX_REMEMBERED:
            self._last_used.popitem(last=False)
        return last is not None and last() is not session

    async def close(self) -> None:
        self._closed = True
        for session in self._open:
            session.abort()
        await asyncio.gather(*(session.task for session in self._open))

    def _evict(self, min_idle: float) -> None:
        idle = [session for session in self._open if not session.calls]
        if not idle or any(session.ending for session in idle):  # one that is closing will make the room
            return
        oldest = min(idle, key=lambda session: session.last_used)
        if time.monotonic() - oldest.last_used >= min_idle:
            log.event("mcp_session_evicted", level="warning", service=oldest.service.name, max_sessions=self._cap)
            oldest.end()

    def _forget(self, scope: str, session: Session) -> None:
        self._open.remove(session)
        if self._by_scope.get(scope) is session:
            del self._by_scope[scope]
