"""The sessions that callers have to themselves with one MCP server, up to a cap.

A caller who names no end user may be many people, so each of its conversations gets a session at its first write.
Until then they all read in one session, where nobody has changed anything, and so reads start no further process.
"""

import asyncio
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable

from gateway.telemetry import log
from gateway.tools.mcp.session import Session
from gateway.tools.tool import ConversationRef
from gateway.transport.pool import NotSent

READERS = "readers"  # stands for the conversations that have not written
_POLL = 0.05
_MAX_REMEMBERED = 10_000  # callers whose last session is known

SessionName = tuple[str, str]  # a caller's scope, and the id of its conversation or ""


class CallerSessions:
    """Sessions by caller. To make room, one is closed and a new one opened: none passes to another caller."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._by_name: dict[SessionName, Session] = {}
        self._open: set[Session] = set()  # with those that are closing, whose processes still count
        self._last_used: OrderedDict[SessionName, weakref.ref[Session]] = OrderedDict()
        self._queue = asyncio.Lock()
        self._closed = False

    def name_for(self, scope: str, conversation: ConversationRef | None, *, writes: bool = False) -> SessionName:
        """Names a call's session. A first write takes over the readers' session if its conversation read there last."""
        if not conversation:
            return scope, ""
        own, readers = (scope, conversation.id), (scope, READERS)
        if own in self._by_name or own in self._last_used:
            return own
        last = self.find(readers)
        if writes and last and not last.calls and last.conversation and last.conversation.id == conversation.id:
            self._by_name[own] = self._by_name.pop(readers)
        return own if writes else readers

    def find(self, name: SessionName) -> Session | None:
        session = self._by_name.get(name)
        return session if session and not session.ending else None

    async def open(self, name: SessionName, start: Callable[[], Session], min_idle: float) -> Session:
        """Waits in line for room. To make it, a session is closed once answered, or idle for `min_idle` seconds."""
        async with self._queue:
            while not (session := self.find(name)) and len(self._open) >= self._cap:
                self._evict(min_idle)
                await asyncio.sleep(_POLL)
            if self._closed:
                raise NotSent("the gateway has closed its connections to the MCP server")
            if not session:
                session = self._by_name[name] = start()
                self._open.add(session)
                session.task.add_done_callback(lambda _: self._forget(session))
            return session

    def note_use(self, name: SessionName, session: Session) -> bool:
        """Remember the caller's session, and return whether its previous call went to another."""
        last = self._last_used.pop(name, None)
        self._last_used[name] = weakref.ref(session)
        if len(self._last_used) > _MAX_REMEMBERED:
            self._last_used.popitem(last=False)
        return last is not None and last() is not session

    async def close(self) -> None:
        self._closed = True
        for session in self._open:
            session.abort()
        await asyncio.gather(*(session.task for session in self._open))

    def _evict(self, min_idle: float) -> None:
        idle = sorted((session for session in self._open if not session.calls), key=lambda session: session.last_used)
        if any(session.ending for session in idle):  # one that is closing will make the room
            return
        for session in idle:
            is_answered = session.conversation and session.conversation.is_answered
            if is_answered or time.monotonic() - session.last_used >= min_idle:
                log.event("mcp_session_evicted", level="warning", service=session.service.name, max_sessions=self._cap)
                session.end()
                break

    def _forget(self, session: Session) -> None:
        self._open.remove(session)
        self._by_name = {name: each for name, each in self._by_name.items() if each is not session}
