"""`/mcp`: the gateway authenticates and reads the request, and the official SDK speaks the protocol."""

import asyncio
from importlib import import_module

from gateway.api.direct.request import direct_tools
from gateway.api.model_endpoint import Endpoint, Serving
from gateway.auth.principal import Principal
from gateway.core.errors import ApiError
from gateway.core.reading import mend_surrogates
from gateway.telemetry.report import Report

_is_loaded = False


class McpEndpoint(Endpoint):
    operation = "mcp"

    async def accept(self, principal: Principal, body: bytes, report: Report) -> Serving:
        toolset = direct_tools(self._snapshot, principal.key)
        await _load_sdk()
        body = mend_surrogates(body)
        from gateway.api.mcp.connection import McpConnection
        from gateway.api.mcp.server import McpRequest
        from gateway.api.mcp.session import InboundSession, has_session

        caller, headers = self._context.caller(principal, None, toolset.caller_headers), self._context.headers
        services = self._snapshot.services
        if session := InboundSession(services, caller, headers) if has_session(headers) else None:
            await session.handle(body)
        connection = McpConnection(body, self._receive, self._context.send_with_id, session)
        return McpRequest(services, headers, caller, toolset, connection, report, self.start).serve(self._scope)


async def _load_sdk() -> None:
    """Import the MCP SDK in a thread, since that takes most of a second."""
    global _is_loaded
    try:
        if not _is_loaded:
            await asyncio.to_thread(import_module, "gateway.api.mcp.server")
            _is_loaded = True
    except ModuleNotFoundError as error:
        message = "This gateway was installed without the `mcp` package. Add it with: pip install 'mcp>=2.4'"
        raise ApiError(501, message, code="mcp_not_installed") from error
