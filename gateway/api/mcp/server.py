"""The SDK's server, made anew for each request, so that it holds no session and knows only this caller's tools."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Scope

from gateway.agent.endings import note_ending
from gateway.agent.request_task import RequestTask
from gateway.api.access import Headers
from gateway.api.direct.request import DirectRequest, find_tool
from gateway.api.direct.run import DirectRun
from gateway.api.mcp import shapes
from gateway.api.mcp.confirmation import Confirmation
from gateway.api.mcp.connection import McpConnection
from gateway.api.responder import KEEP_ALIVE
from gateway.api.run_request import header_text, valid_idempotency_key
from gateway.auth.principal import Principal
from gateway.core.errors import ApiError
from gateway.core.messages import ToolResult
from gateway.execution.call import CallContext, ServerCall
from gateway.execution.services import Services
from gateway.store.base import StoreError
from gateway.telemetry.report import Report
from gateway.tools.mcp.service import KEY_IN_META
from gateway.tools.toolset import Toolset

_VERSION = version("toolway")
_CANCELLATION_POLL = 0.25  # seconds


@dataclass
class McpRequest:
    services: Services
    headers: Headers
    caller: Principal
    toolset: Toolset
    connection: McpConnection
    report: Report
    start: Callable[[RequestTask], None]

    async def serve(self, scope: Scope) -> None:
        definitions = self.toolset.definitions
        server = Server(
            "toolway",
            version=_VERSION,
            get_tool_input_schema=lambda name: definitions[name].parameters if name in definitions else None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        max_body = self.services.config.max_body
        transport = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=max_body)
        try:
            async with transport.run():
                await transport.handle_request(scope, self.connection.receive, self.connection.send)
        finally:
            self.connection.close()

    async def _list_tools(
        self, _: ServerRequestContext, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return shapes.tools_page(self.toolset, params.cursor if params else None)

    async def _call_tool(self, context: ServerRequestContext, params: types.CallToolRequestParams) -> shapes.CallReply:
        key = (params.meta or {}).get(KEY_IN_META) or header_text(self.headers, b"idempotency-key")
        arguments = json.dumps(params.arguments or {}, ensure_ascii=False)  # msgspec would turn NaN into null
        try:
            tool = find_tool(self.toolset, params.name)
            request = DirectRequest(self.caller, tool, arguments, valid_idempotency_key(str(key)))
        except ApiError as error:
            note_ending(self.report, error)
            return shapes.error_reply(error)
        can_ask = shapes.can_ask(context.session.client_capabilities)
        confirmation = Confirmation(self.services, request, params, can_ask=can_ask)
        await context.session.report_progress(0, message="received")
        connection, session = self.connection, self.connection.session

        async def confirm(call: ServerCall, call_context: CallContext) -> ToolResult | None:
            if session and session.id and tool.writes and not request.idempotency_key:
                await session.begin_write(request, context.request_id)
            return await confirmation.check(call, call_context)

        run = DirectRun(request, self.services, connection, connection, self.report, confirm)
        connection.attach(run)
        self.start(run)
        ending = await self._show_progress(context, request, confirmation)
        if isinstance(ending, ApiError):
            return shapes.error_reply(ending)
        return shapes.result_reply(connection.call_id, ending)

    async def _show_progress(
        self, context: ServerRequestContext, request: DirectRequest, confirmation: Confirmation
    ) -> ToolResult | ApiError:
        """Report progress until the run ends, and return its ending. Repeating it keeps a client from timing out."""
        connection, session, progress = self.connection, self.connection.session, count(1)
        while True:
            await self._await_change(context.request_id, request)
            approval_id, ending = connection.approval_id, connection.ending
            if approval_id and confirmation.is_approved:
                with suppress(ApiError, StoreError):  # the call then goes by how its approval stands
                    await self.services.approvals.decide(approval_id, self.caller, True, None)
                approval_id = None
            elif approval_id and session and (question := session.question(request, approval_id)):
                await connection.send_request(question)
            if isinstance(ending, ApiError):
                return ending
            message = f"awaiting approval {approval_id}" if approval_id else "running"
            await context.session.report_progress(next(progress), message=ending.status if ending else message)
            if ending:
                return ending

    async def _await_change(self, request_id: int | str | None, request: DirectRequest) -> None:
        """Wait for news of the run, or for a keep-alive. A 2025 client cancels without hanging up, so poll for that."""
        connection, tool = self.connection, request.tool
        session = connection.session if tool.writes or tool.config.approval else None
        pause = _CANCELLATION_POLL if session else KEEP_ALIVE
        for _ in range(round(KEEP_ALIVE / pause)):
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await connection.changed.wait()
            if session and await session.has_cancelled(request_id):
                connection.close()
            if connection.changed.is_set():
                break
        connection.changed.clear()
