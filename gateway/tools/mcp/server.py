"""Keeps one MCP server connected and its list of tools fresh, and finds each call the session that it belongs in."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import mcp_types

from gateway.config.secrets import Redact
from gateway.telemetry import log
from gateway.tools.mcp.caller_sessions import CallerSessions
from gateway.tools.mcp.http_transport import Delivery
from gateway.tools.mcp.service import McpService
from gateway.tools.mcp.session import Session
from gateway.transport.pool import NotSent

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 10

_servers: dict[object, "McpServer"] = {}


def join(service: McpService) -> "McpServer":
    """The service's server. Configs that reach it in the same way share it, so its sessions outlive a reload."""
    key = (asyncio.get_running_loop(), service.identity)
    server = _servers[key] = _servers.get(key) or McpServer(service, key)
    server.add(service)
    return server


class McpServer:
    """All sessions with one server. The gateway's own lists the tools, and takes calls if callers need none."""

    def __init__(self, service: McpService, key: object) -> None:
        self.fault = "it has not answered yet"
        self.tried = asyncio.Event()  # set when the current attempt to connect has ended, either way
        self._service = service
        self._key = key
        self._users: list[McpService] = []  # one for each version of the config that is in use
        self._tools: list[mcp_types.Tool] | None = None
        self._callers = CallerSessions(service.config.session_cap)
        self._wanted = asyncio.Event()  # a call is waiting, so reconnect without a pause
        self._own = self._connect()
        self._task = asyncio.create_task(self._stay_connected())

    def add(self, service: McpService) -> None:
        self._service = service  # the latest knows the latest secrets and certificates
        if self._own.http:
            self._own.http.connection = service.connection
        self._users.append(service)
        if self._tools is not None:
            service.on_tools(self._tools)

    async def leave(self, service: McpService) -> None:
        """Stop serving a config's service. If it was the last, close every session."""
        self._users.remove(service)
        if self._users:
            return
        del _servers[self._key]
        self._task.cancel()
        self._own.abort()
        self.fault = self._own.fault
        self.tried.set()
        await asyncio.gather(self._own.task, self._callers.close())

    @asynccontextmanager
    async def session(self, scope: str, delivery: Delivery, redact: Redact) -> AsyncIterator[Session]:
        """A connected session for the caller of this scope. Raises NotSent if there is none to be had."""
        session = self._callers.find(scope) or await self._own_session()
        if session is self._own and session.keeps_state and not self._service.config.shared:
            delivery.waiting_for = "the MCP server has no session free: other callers are using all of `max_sessions`"
            # A process is sent no headers, so its output needs no caller's redactor, and takes the latest config's.
            mask = redact if delivery.request else self._redact
            session = await self._callers.open(
                scope, lambda: Session(self._service, delivery.request, mask), self._service.min_idle
            )
        if session is not self._own and session.http and delivery.request:
            session.http.connection, session.http.handshake = delivery.connection, delivery.request  # a fresher token
        with session.in_use():
            delivery.waiting_for = "the MCP server has not finished starting a session"
            await session.ready.wait()
            if session.ending:
                raise NotSent(f"the MCP server is not available ({session.fault})")
            delivery.waiting_for = ""
            if session.keeps_state:
                delivery.session_replaced |= self._callers.note_use(scope, session)
            yield session

    async def _own_session(self) -> Session:
        if not self._own.client or self._own.ending:
            if self._own.client and self.tried.is_set() and not self._task.done():
                self.tried = asyncio.Event()
            self._wanted.set()
            await self.tried.wait()
        if not self._own.client or self._own.ending:
            raise NotSent(f"the MCP server is not available ({self.fault})")
        return self._own

    async def _stay_connected(self) -> None:
        pause, name = _SHORTEST_PAUSE, self._service.name
        while True:
            await self._own.ready.wait()
            self._wanted.clear()
            self.tried.set()
            if self._own.client:
                log.event("mcp_up", service=name)
            elif self._own.fault != self.fault:
                log.event("mcp_down", level="warning", service=name, cause=self._own.fault)
            self.fault = self._own.fault
            await asyncio.wait([self._own.task])
            if self.tried.is_set():
                self.tried = asyncio.Event()
            pause = 0 if self._own.client else min(2 * pause or _SHORTEST_PAUSE, _LONGEST_PAUSE)
            await asyncio.sleep(_SHORTEST_PAUSE)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._wanted.wait()
            self._own = self._connect()

    def _connect(self) -> Session:
        return Session(self._service, self._service.handshake, self._redact, self._on_tools)

    def _redact(self, text: str) -> str:
        return self._service.redact(text)

    def _on_tools(self, tools: list[mcp_types.Tool]) -> None:
        self._tools = tools
        for service in self._users:
            service.on_tools(tools)
