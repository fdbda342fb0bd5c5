"""Checks on a tool file that span fields, such as those that exclude each other."""

import re
from collections.abc import Collection

from gateway.config.checks import Findings, check_connection, check_group, check_headers, check_name
from gateway.config.issuers import GROUP_PREFIX
from gateway.config.service import ServiceConfig, ToolConfig
from gateway.config.source import Source

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_HTTP_ONLY = ("request", "query", "headers", "body", "form", "files", "poll", "paginate", "show_headers")


def check_service(service: ServiceConfig, source: Source) -> Findings:
    yield from check_connection(service, ())
    if service.mcp is None:
        if not service.base_url:
            yield ("base_url",), "missing. A service needs base_url, or mcp"
    elif (service.mcp.url is None) == (service.mcp.command is None):
        yield ("mcp",), "must have either url or command"
    elif service.mcp.command:
        for field in sorted(service.model_fields_set & {"base_url", "headers", "query", "tls", "auth"}):
            yield (field,), "cannot be used with mcp.command; pass settings in mcp.env"
    else:
        if service.mcp.env:
            yield ("mcp", "env"), "can be used only with mcp.command"
        if service.base_url:
            yield ("base_url",), "cannot be used with mcp.url"
    for name, tool in service.tools.items():
        if not _TOOL_NAME.fullmatch(name):
            yield ("tools", name), "the name must be up to 64 ASCII letters, digits, _ and -, as providers require"
        if source.is_blank(place := ("tools", name, "approval")):
            yield place, "has nothing after it. Name who approves, or remove the line for calls to go unheld"
        for path, message in _tool(tool, service):
            yield ("tools", name, *path), message


def _tool(tool: ToolConfig, service: ServiceConfig) -> Findings:
    if service.mcp:
        for field in sorted(tool.model_fields_set.intersection(_HTTP_ONLY)):
            yield (field,), "cannot be used on an MCP tool"
    elif not tool.request:
        yield ("request",), "missing. A method and a path, such as GET /orders/{order_id}"
        return
    for index, example in enumerate(tool.examples):
        if example.arguments and not example.call:
            yield ("examples", index, "arguments"), "cannot be used with `call: false`"
    if tool.body is not None and tool.form is not None:
        yield ("form",), "cannot be used with body"
    if tool.body is not None and tool.files:
        yield ("files",), "cannot be used with body; put the other fields in form"
    if tool.paginate and tool.poll:
        yield ("paginate",), "cannot be used with poll"
    if tool.paginate and tool.writes:
        yield ("paginate",), "would send a write for each page; if the tool changes nothing, say `effect: read`"
    if tool.cache and tool.writes:
        yield ("cache",), "a write cannot be cached; if the tool changes nothing, say `effect: read`"
    if tool.cache and tool.cache.shared and service.auth and service.auth.token_exchange:
        yield ("cache", "shared"), "cannot be used with auth.token_exchange: one person would get what another read"
    yield from check_headers(tool.headers, service, ())


def unknown_approvers(service: ServiceConfig, keys: Collection[str], issuers: Collection[str]) -> Findings:
    for name, tool in service.tools.items():
        if tool.approval and tool.approval.by != "caller":
            for index, approver in enumerate(tool.approval.by):
                path = ("tools", name, "approval", "by", index)
                if approver.startswith(GROUP_PREFIX):
                    yield from check_group(approver.removeprefix(GROUP_PREFIX), issuers, path)
                else:
                    yield from check_name(approver, keys, "key", path)
