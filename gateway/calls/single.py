"""One call outside any run, for `toolway call`."""

from gateway.calls.attempts import send_with_retries
from gateway.catalog.tool import Prepared, Tool
from gateway.protocol.turns import Outcome


async def call_once(tool: Tool, prepared: Prepared) -> Outcome:
    """Send and shape as the loop does. No store is involved, so no limit, cache or approval applies."""
    return await send_with_retries(tool, lambda timeout: prepared.send(timeout, {}))
