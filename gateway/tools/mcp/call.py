"""Sends one MCP call, and decides what its result or its loss means."""

import asyncio
import base64
from contextlib import suppress
from functools import partial
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from w3lib.encoding import html_to_unicode

from gateway.core.messages import Json, ToolResult
from gateway.tools import failures
from gateway.tools.expressions import decode, encode
from gateway.tools.large_replies import ReplyQuota, parse_in_turn
from gateway.tools.mcp.http_transport import Delivery, current
from gateway.tools.mcp.server import McpServer
from gateway.tools.results import Content, ResultShaper, is_text
from gateway.tools.templates import as_text
from gateway.tools.tool import Attempt
from gateway.transport.pool import NotSent
from gateway.transport.write_guard import check_guard

_REFUSALS = (types.METHOD_NOT_FOUND, types.INVALID_PARAMS)
_MAX_ATTACHMENTS = 8


async def send(
    server: McpServer, scope: str, params: Json, delivery: Delivery, shaper: ResultShaper, timeout: float
) -> Attempt:
    token, deadline = current.set(delivery), asyncio.timeout(timeout)
    call = partial(_call, server, scope, params, delivery, shaper)
    with ReplyQuota(delivery.writes, deadline) as delivery.quota:
        try:
            async with deadline:
                try:
                    result = await call()
                except SessionNotFoundError:  # a restarted server has turned the call away unread
                    result = await call()
        except NotSent as error:
            return failures.not_sent(shaper.redact(str(error)))
        except TimeoutError:
            if delivery.waiting_for:
                return failures.not_sent(delivery.waiting_for)
            return failures.lost(delivery.writes, failures.timed_out(timeout), "timeout")
        except MCPError as error:
            return _failure(error, delivery, shaper)
        except (ValueError, RuntimeError):
            return failures.lost(delivery.writes, "the MCP server sent something that is not a result", "bad_reply")
        finally:
            current.reset(token)
        if not isinstance(result, types.CallToolResult):
            return Attempt(ToolResult("failed", "The tool needs a person's input, which the gateway cannot collect."))
        return await parse_in_turn(len(result.model_dump_json()), _shape, result, shaper)


async def _call(server: McpServer, scope: str, params: Json, delivery: Delivery, shaper: ResultShaper) -> object:
    delivery.waiting_for, delivery.begun = "the MCP server is not available", False
    async with server.session(scope, delivery, shaper.redact) as session:
        assert session.client
        await check_guard()  # starting a session takes a while, and a command has no connection that would check
        try:
            # Not `client.call_tool`, which may send again.
            return await session.client.session.call_tool(**params, allow_input_required=True)
        except SessionNotFoundError:
            session.end()
            raise
        except (MCPError, asyncio.CancelledError):
            session.check()  # a hung server under steady calls is never idle, so it would never be polled
            raise


def _failure(error: MCPError, delivery: Delivery, shaper: ResultShaper) -> Attempt:
    if delivery.not_sent:
        return failures.not_sent(shaper.redact(delivery.not_sent))
    if isinstance(error, ConnectionClosedError):
        return failures.lost(delivery.writes, "the connection to the MCP server was lost")
    if delivery.status >= 300:
        text = shaper.failure(f"HTTP {delivery.status}", Content(error.message))
        return failures.by_status(delivery.writes, delivery.status, text, delivery.retry_after)
    text = shaper.failure(f"MCP error {error.code}", Content(error.message))
    refused = failures.reported(text, str(error.code))
    return failures.in_doubt(text, 0, refused.failure) if delivery.writes and error.code not in _REFUSALS else refused


def _shape(result: types.CallToolResult, shaper: ResultShaper) -> Attempt:
    parts = [_part(block, shaper) for block in result.content]
    attachments = [part for part in parts if isinstance(part, ToolResult)][:_MAX_ATTACHMENTS]
    data = result.structured_content
    parses = shaper.parses and not result.is_error
    if not parses and data == result.model_dump(mode="json", by_alias=True, exclude_none=True, include={"content"}):
        data = None  # a copy of the blocks, which would show the model an image's base64
    content = _content("\n".join(part for part in parts if isinstance(part, str)), data, parses)
    if result.is_error:
        return failures.reported(shaper.failure("The tool reported a failure", content))
    attempt = shaper.success(content)
    if (shaped := attempt.result).status == "ok":
        shaped.text = "\n".join(filter(None, [shaped.text, *(item.text for item in attachments)])) or "No content."
        shaped.images = [image for item in attachments for image in item.images]
    return attempt


def _content(text: str, data: Any, parses: bool) -> Content:
    """Combines a result's text and structured data. Most servers send the same in both, which is shown once."""
    if data is None or data in ({"result": text}, {"content": text}):
        return Content(text)
    if parses or not text:
        return Content(encode(data), is_json=True)
    # Servers wrap what is not an object in one member, and Python's SDK writes a list as one text for each item.
    inner = data
    if isinstance(data, dict) and len(data) == 1:
        inner = next((item for name, item in data.items() if name == "result" or isinstance(item, list)), data)
    copies = (data, inner, *(["\n".join(map(as_text, inner))] if isinstance(inner, list) else []))
    if "".join(text.split()) in ("".join(as_text(copy).split()) for copy in copies):
        return Content(text)
    with suppress(ValueError, RecursionError):
        if decode(text) in copies:
            return Content(text)
    return Content(encode({"text": text, "structuredContent": data}), is_json=True)


def _part(block: types.ContentBlock, shaper: ResultShaper) -> str | ToolResult:
    """A block as text, or as an attachment."""
    item: Any = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(item, types.TextContent | types.TextResourceContents):
        return item.text
    if isinstance(item, types.ResourceLink):
        return f"{item.name}: {item.uri}"
    is_file = isinstance(item, types.BlobResourceContents)
    try:
        data = base64.b64decode(item.blob if is_file else item.data)
    except ValueError:
        return ToolResult("ok", "An attachment that could not be decoded.")
    if is_file and not shaper.parses and is_text(item.mime_type, data):  # it would spoil the JSON that `select` reads
        return html_to_unicode(item.mime_type, data)[1]
    return shaper.binary(item.mime_type or "of unknown type", data, len(data))
