"""Tools, results and questions in MCP's shapes."""

from bisect import bisect_right

import mcp_types as types
from mcp import MCPError

from gateway.api.mcp.confirmation import QUESTION, STALE_ANSWER, Question
from gateway.core.errors import ApiError
from gateway.core.messages import SUCCEEDED, ToolResult
from gateway.tools.toolset import Toolset

PAGE_SIZE = 100
_CURSOR = "after:"  # and a tool's name, so that any replica can go on, even after a reload

CallReply = types.CallToolResult | types.InputRequiredResult


def tools_page(toolset: Toolset, cursor: str | None) -> types.ListToolsResult:
    if cursor and not cursor.startswith(_CURSOR):
        raise MCPError(types.INVALID_PARAMS, "This cursor did not come from tools/list.")
    names = sorted(toolset.tools)
    start = bisect_right(names, cursor.removeprefix(_CURSOR)) if cursor else 0
    page = names[start : start + PAGE_SIZE]
    next_cursor = _CURSOR + page[-1] if start + PAGE_SIZE < len(names) else None
    return types.ListToolsResult(tools=[_tool(toolset, name) for name in page], next_cursor=next_cursor)


def _tool(toolset: Toolset, name: str) -> types.Tool:
    """A tool as MCP lists it. Every write is marked destructive, since no tool file says that it only adds."""
    definition, writes = toolset.definitions[name], toolset.tools[name].writes
    return types.Tool(
        name=name,
        description=definition.full_description,
        input_schema=definition.parameters,
        annotations=types.ToolAnnotations(read_only_hint=not writes, destructive_hint=writes),
    )


def result_reply(call_id: str, result: ToolResult) -> CallReply:
    content: list[types.ContentBlock] = [types.TextContent(text=result.text)]
    for url in result.images:
        media_type, _, data = url.removeprefix("data:").partition(";base64,")
        content.append(types.ImageContent(data=data, mime_type=media_type))
    meta = {"toolway/id": call_id, "toolway/status": result.status}
    if result.approval:
        meta["toolway/approval-id"] = result.approval
    return types.CallToolResult(content=content, is_error=result.status not in (*SUCCEEDED, "queued"), _meta=meta)


def error_reply(error: ApiError) -> CallReply:
    """The error as a result, so that the client's model reads why. Only a fault in the protocol is raised."""
    if isinstance(error, Question):
        requests: types.InputRequests = {QUESTION: elicitation(error.message)}
        return types.InputRequiredResult(input_requests=requests, request_state=error.token)
    if error.status == 404 or error.code == STALE_ANSWER:
        raise MCPError(types.INVALID_PARAMS, error.message)
    meta = {"toolway/error": str(error.code or error.status)}
    return types.CallToolResult(content=[types.TextContent(text=error.message)], is_error=True, _meta=meta)


def elicitation(question: str) -> types.ElicitRequest:
    """A form with no fields, which the user accepts or declines."""
    form = types.ElicitRequestFormParams(message=question, requested_schema={"type": "object", "properties": {}})
    return types.ElicitRequest(params=form)


def can_ask(capabilities: types.ClientCapabilities | None) -> bool:
    """Whether the client can show its user a form, as one that names no mode of elicitation can."""
    elicitation = capabilities.elicitation if capabilities else None
    return elicitation is not None and (elicitation.form is not None or elicitation.url is None)
