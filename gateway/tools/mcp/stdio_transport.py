"""An MCP server as a child process."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp import StdioServerParameters, stdio_client

from gateway.config.secrets import Redact
from gateway.telemetry import log
from gateway.tools.mcp.lines import ENCODING
from gateway.tools.mcp.service import McpService


@asynccontextmanager
async def child(service: McpService, redact: Redact, on_exit: Callable[[], None]) -> AsyncIterator[Any]:
    """The SDK's stdio transport, with the child's standard error logged and its exit reported."""
    program, *args = service.config.command or []
    server = StdioServerParameters(
        command=program, args=args, env=service.config.env, cwd=service.folder, encoding=ENCODING
    )
    readable, writable = os.pipe()
    threading.Thread(target=_log_lines, args=(readable, service.name, redact), daemon=True).start()
    relay, relayed = anyio.create_memory_object_stream[Any]()

    async def watch(messages: Any) -> None:
        with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in messages:
                await relay.send(message)
            on_exit()

    with open(writable, "w") as errors, relay, relayed:
        async with stdio_client(server, errors) as (read, write):
            watcher = asyncio.create_task(watch(read))
            try:
                yield relayed, write
            finally:
                watcher.cancel()


def _log_lines(descriptor: int, service: str, redact: Redact) -> None:
    """Copy the child's standard error to the log, with secrets masked."""
    with open(descriptor, errors="replace") as lines:
        while line := lines.readline(1 << 20):
            log.event("mcp_output", service=service, line=redact(line.rstrip()))
