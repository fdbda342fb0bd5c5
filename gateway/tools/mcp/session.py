"""One connection to an MCP server, from its handshake to its end. For a `command`, that is one process."""

import asyncio
import contextvars
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

import mcp_types
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from gateway.config.secrets import Redact
from gateway.tools.http.request import Request
from gateway.tools.mcp.http_transport import HttpTransport
from gateway.tools.mcp.listing import list_tools, tolerate_odd_tools
from gateway.tools.mcp.service import McpService
from gateway.tools.mcp.stdio_transport import child
from gateway.tools.results import MAX_PARSED

HANDSHAKE_TIMEOUT = 60  # `npx` and `uvx` may have to install the server first
LIST_EVERY, LIST_TIMEOUT = 30, 60
IDLE_TIMEOUT = 15 * 60

ToolsListener = Callable[[list[mcp_types.Tool]], None]

for _name in ("mcp.client", "client"):  # the SDK's client logs quote replies, which may hold a caller's token
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class Session:
    """The gateway's own session, which passes each list of tools to `on_tools`, or a caller's, which ends when idle."""

    def __init__(
        self, service: McpService, handshake: Request | None, redact: Redact, on_tools: ToolsListener | None = None
    ) -> None:
        self.client: Client | None = None  # once it is connected
        self.ready = asyncio.Event()  # set when it has connected, or failed to
        self.fault = "its connection was lost"
        self.ending = False
        self.calls = 0
        self.last_used = time.monotonic()
        self.http = HttpTransport(service.connection, handshake) if handshake else None
        self.service = service
        self._redact = redact
        self._on_tools = on_tools
        self._list_due = self._aborted = False
        self._wake = asyncio.Event()
        self._deadline: asyncio.Timeout | None = None
        # A context of its own, or its handshake would be taken for the call that it was opened for.
        self.task = asyncio.create_task(self._run(), context=contextvars.Context())

    @property
    def keeps_state(self) -> bool:
        """Whether the server may remember earlier calls: it is a process, or it gave the session an id."""
        return not self.http or self.http.has_session

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1
            self.last_used = time.monotonic()
            if self.ending:
                self._wake.set()

    def check(self) -> None:
        """List the tools now, and end if that fails."""
        self._list_due = True
        self._wake.set()

    def end(self) -> None:
        """Take no more calls, and close when those in flight have finished."""
        self.ending = True
        self._wake.set()

    def abort(self) -> None:
        """Close now. Cancelling the task instead could interrupt the SDK while it stops the process."""
        self._aborted, self.fault = True, "the gateway has closed the connection"
        self.end()
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def _run(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                async with self._timeout(HANDSHAKE_TIMEOUT):
                    client = Client(
                        self._transport(),
                        message_handler=self._on_message,
                        middleware=[tolerate_odd_tools],
                        validate_tool_results=False,
                        cache=None,
                    )
                    await stack.enter_async_context(client)
                    if self._on_tools:
                        await self._list(client)
                        stack.callback(asyncio.create_task(self._subscribe(client)).cancel)
                self.client = client
                self.ready.set()
                await self._serve(client)
        except Exception as error:
            if not self._aborted:
                command, cause = self.service.config.command, (self.http and self.http.last_fault) or _cause(error)
                self.fault = self._redact(f"{command[0]}: {cause}" if command else cause)[:500]
        finally:
            self.ending = True
            self.ready.set()

    async def _serve(self, client: Client) -> None:
        while not self.ending:
            await self._sleep(LIST_EVERY)
            if not (self._on_tools or self.calls) and time.monotonic() - self.last_used > IDLE_TIMEOUT:
                self.end()
            elif not self.ending and (self._list_due or (self._on_tools and not self.calls)):
                try:
                    async with self._timeout(LIST_TIMEOUT):
                        await self._list(client)
                except (MCPError, TimeoutError, ValueError):
                    self.end()
        while self.calls and not self._aborted:  # a write in flight is not cut short
            await self._sleep(None)

    def _transport(self) -> Any:
        if not self.http:
            return child(self.service, self._redact, self.end)
        return streamable_http_client(
            self.http.handshake.url.partition("?")[0],  # the SDK's errors quote it, and the query may hold a key
            http_client=self.http.client(),
            max_sse_event_size=MAX_PARSED,
            keep_open_on_network_error=True,
        )

    async def _list(self, client: Client) -> None:
        self._list_due = False
        tools = await list_tools(client)
        if self._on_tools:
            self._on_tools(tools)

    async def _on_message(self, message: object) -> None:
        if self._on_tools and isinstance(message, mcp_types.ToolListChangedNotification):
            self.check()

    async def _subscribe(self, client: Client) -> None:
        """Listen for changes to the tools, which newer servers announce only to subscribers."""
        with suppress(Exception):  # the list is polled as well
            async with client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self.check()

    async def _sleep(self, timeout: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._wake.wait()
        self._wake.clear()

    @asynccontextmanager
    async def _timeout(self, seconds: float) -> AsyncIterator[None]:
        """A timeout that `abort` can end early."""
        try:
            async with asyncio.timeout(0 if self._aborted else seconds) as self._deadline:
                yield
        finally:
            self._deadline = None


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
