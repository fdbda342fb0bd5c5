"""Clients for the three ways to call a tool with no model: plain HTTP and two revisions of MCP.

`once` is the call's idempotency key.
"""

import itertools
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.harness.approvals import APP, KEYS
from tests.harness.gateway import hanging_up

DIRECT_KEYS = KEYS | {"app": KEYS["app"] | {"direct": True}}
WHY = {"why": "broken"}
NEW, OLD = "2026-07-28", "2025-11-25"
WAYS = ("http", NEW, OLD)
every_way = pytest.mark.parametrize("way", WAYS)
both_revisions = pytest.mark.parametrize("revision", [NEW, OLD])


def catch_up(gateway):
    """Let the gateway deal with a hang-up. Each request takes turns of its event loop, and waits for its store."""
    for _ in range(15):
        gateway.http.get("/v1/approvals", headers={"api-key": APP})


@asynccontextmanager
async def mcp_client(gateway, revision=NEW, key=APP, sent=None, **options):
    """Given a list of replicas, it sends each request to the next. `sent` gets each body once it is answered."""
    replicas = itertools.cycle(gateway if isinstance(gateway, list) else [gateway])

    async def balance(request):
        request.url = request.url.copy_with(port=next(replicas).port)

    async def note(response):
        if sent is not None:
            sent.append(response.request.content)

    headers, hooks = {"authorization": f"Bearer {key}"}, {"request": [balance], "response": [note]}
    async with httpx2.AsyncClient(
        headers=headers, event_hooks=hooks, timeout=60, trust_env=False, verify=False
    ) as http:
        transport = streamable_http_client(f"{next(replicas).url}/mcp", http_client=http)
        async with Client(transport, mode="legacy" if revision == OLD else "auto", **options) as client:
            assert client.protocol_version == revision
            yield client


def post(gateway, name="refund", arguments=WHY, key=APP, once=None, **body):
    headers = {"x-api-key": key} | ({"idempotency-key": once} if once else {})
    return gateway.http.post(f"/v1/tools/{name}", json={"arguments": arguments, **body}, headers=headers)


async def call(gateway, way, name="refund", arguments=WHY, once=None, key=APP):
    """The call's status or the error's code, and its text."""
    if way == "http":
        async with httpx2.AsyncClient(timeout=60, trust_env=False, verify=False) as http:
            headers = {"x-api-key": key} | ({"idempotency-key": once} if once else {})
            url = f"{gateway.url}/v1/tools/{name}"
            body = (await http.post(url, json={"arguments": arguments}, headers=headers)).json()
        error = body.get("error")
        return (str(error["code"]), error["message"]) if error else (body["status"], body["result"])
    async with mcp_client(gateway, way, key, validate_tool_results=False) as client:  # which would list tools after
        result = await client.call_tool(name, arguments, meta={"toolway/idempotency-key": once} if once else None)
    status = result.meta.get("toolway/status") or result.meta["toolway/error"]
    assert result.is_error == (status not in ("ok", "cached", "duplicate", "queued"))
    return status, result.content[0].text


def cut_off(gateway, way, once=None):
    """Asks for a refund, and disconnects at the end of the block."""
    headers = {"x-api-key": APP} | ({"idempotency-key": once} if once else {})
    if way == "http":
        return hanging_up(gateway, "/v1/tools/refund", {"arguments": WHY}, headers)
    meta = {"io.modelcontextprotocol/protocolVersion": NEW, "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "refund", "arguments": WHY, "_meta": {"progressToken": 1, **(meta if way == NEW else {})}}
    headers |= {"accept": "application/json, text/event-stream", "mcp-protocol-version": way}
    headers |= {"mcp-method": "tools/call", "mcp-name": "refund"}
    return hanging_up(gateway, "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers)
