"""When a call is sent again: a read after a passing fault, and a write only if its API honours the idempotency key."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from gateway.core.messages import ToolResult
from gateway.tools.tool import Attempt, Refused, Tool

MAX_ATTEMPTS = 3
_FIRST_PAUSE = 0.1


async def send_with_retries(tool: Tool, send: Callable[[float], Awaitable[Attempt]]) -> ToolResult:
    """Call `send` with a timeout for each attempt.

    A read's attempts share the tool's timeout. Each of a write's gets all of it, since one that is cut off is in doubt.
    """
    now = asyncio.get_running_loop().time
    deadline = now() + tool.timeout
    attempt = await send(tool.timeout)
    if tool.writes and not tool.config.idempotent:
        return attempt.result
    result = attempt.result
    for retry in range(MAX_ATTEMPTS - 1):
        if attempt.retry_after is None:
            break
        pause = max(attempt.retry_after, _FIRST_PAUSE * 2**retry * random.uniform(1, 1.5))
        timeout = tool.timeout if tool.writes else deadline - now() - pause
        if pause >= timeout:
            break
        await asyncio.sleep(pause)
        try:
            attempt = await send(timeout)
        except Refused:
            break
        result = later_result(result, attempt.result)
    return result


def later_result(earlier: ToolResult | None, later: ToolResult) -> ToolResult:
    """The result that stands after two attempts. Only a success lifts an `unknown`: the first may have happened."""
    return earlier if earlier and earlier.status == "unknown" and later.status != "ok" else later
