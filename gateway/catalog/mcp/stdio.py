"""An MCP server as a child process."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from mcp import StdioServerParameters, stdio_client

from gateway.telemetry import log


@asynccontextmanager
async def child(
    service: str, command: list[str], env: dict[str, str], folder: Path, on_exit: Callable[[], None]
) -> AsyncIterator[Any]:
    """The SDK's transport, which adds `env` to a minimal environment, made to tell us when the child has gone."""
    server = StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=folder)
    readable, writable = os.pipe()
    threading.Thread(target=_log_lines, args=(service, readable), daemon=True).start()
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


def _log_lines(service: str, descriptor: int) -> None:
    """The child's standard error may hold secrets, so it goes through the log, which masks them."""
    with open(descriptor, errors="replace") as lines:
        while line := lines.readline(1 << 20):
            log.event("mcp_output", service=service, line=line.rstrip())
