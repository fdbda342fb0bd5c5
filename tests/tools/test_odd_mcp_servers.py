"""MCP servers that bend the protocol, played by a plain HTTP server."""

import json
import sys
from inspect import getsource

import pytest
from aiohttp import web

from tests.harness.tools import compile_service, result_of

pytest.importorskip("mcp")

FIND = {"name": "find", "inputSchema": {"type": "object"}}
FOUND = {"content": [{"type": "text", "text": "found"}]}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}


@pytest.fixture
def call_find(api, pool, tmp_path):
    """Calls the tool `find`, of the server at `api` unless another is given."""

    async def call(mcp=None, **tool):
        catalog = compile_service(tmp_path, pool, {"mcp": mcp or {"url": api.url}, "tools": {"find": tool}})
        await catalog.start(60)
        try:
            return await result_of(catalog.tools["find"])
        finally:
            await catalog.close()

    return call


def server(page=lambda cursor: {"tools": [FIND]}, result=FOUND):
    """A handler that lists tools as `page` does, and answers each call with `result`."""

    def reply(seen):
        if "id" not in seen.json:
            return web.Response(status=202)
        cursor = (seen.json.get("params") or {}).get("cursor")
        answer = {"initialize": HELLO, "tools/list": page(cursor), "tools/call": result}.get(seen.json["method"])
        body = {"result": answer} if answer else {"error": {"code": -32602, "message": "No."}}
        return {"jsonrpc": "2.0", "id": seen.json["id"], **body}

    return reply


ODD = [
    {**FIND, "name": "a", "outputSchema": {"description": "No type."}, "annotations": 1, "description": ["x"]},
    {"name": "b"},
    {"name": "c", "inputSchema": {"type": "array", "properties": [], "required": True}},
    {"name": "d", "inputSchema": {"properties": {"x": 1, "y": None}, "required": [1]}},
    {"name": None},
    None,
]


@pytest.mark.parametrize(
    "page",
    [
        lambda _: {"tools": [*ODD, FIND]},
        lambda _: {"tools": [FIND], "nextCursor": ""},
        lambda _: {"tools": [FIND], "nextCursor": 8},
        lambda cursor: {"tools": [FIND], "nextCursor": f"{cursor}+"},
        lambda cursor: None if cursor else {"tools": [FIND], "nextCursor": "refused"},
        lambda cursor: {"tools": [FIND]} if cursor else {"tools": [], "nextCursor": "a"},
    ],
    ids=["odd tools", "empty cursor", "stuck", "endless", "refused", "empty page"],
)
async def test_an_odd_listing_costs_no_other_tool(api, call_find, page):
    api.on("POST /", server(page))
    assert (await call_find()).text == "found"


@pytest.mark.parametrize(
    ("texts", "data", "shown"),
    [
        (["Found one."], {"id": 7}, json.dumps({"text": "Found one.", "structuredContent": {"id": 7}})),
        (['{"b": 1, "a": 2}'], {"a": 2, "b": 1}, '{"b": 1, "a": 2}'),
        (["A file's text."], {"content": "A file's text."}, "A file's text."),
        (['[{"b": 1}]'], {"rows": [{"b": 1}]}, '[{"b": 1}]'),
        (["a", '{"b": 1}'], {"result": ["a", {"b": 1}]}, 'a\n{"b": 1}'),
    ],
)
async def test_a_structured_result_is_shown_once(api, call_find, texts, data, shown):
    result = {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": data}
    api.on("POST /", server(result=result))
    assert (await call_find()).text.replace(" ", "") == shown.replace(" ", "")


async def test_attachments_are_not_shown_as_base64(api, call_find):
    image = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
    file = {"type": "resource", "resource": {"uri": "file:///a", "blob": "aMOpbGxv"}}
    api.on("POST /", server(result={"content": [image, file], "structuredContent": {"content": [image, file]}}))
    result = await call_find()
    assert (result.text, len(result.images)) == ("héllo\nAn image (image/png, 8 bytes).", 1)


@pytest.mark.parametrize(("tool", "shown"), [({"select": "id"}, "7"), ({"ok_if": "id"}, '{"id":7,"ssn":1}')])
async def test_a_text_file_beside_json_does_not_keep_it_from_being_read(api, call_find, tool, shown):
    file = {"type": "resource", "resource": {"uri": "file:///a", "mimeType": "text/csv", "blob": "YSxi"}}
    api.on("POST /", server(result={"content": [{"type": "text", "text": '{"id":7,"ssn":1}'}, file]}))
    result = await call_find(**tool)
    assert (result.status, result.text.splitlines()[0]) == ("ok", shown)


async def test_a_write_sent_again_on_a_new_session_is_judged_by_its_second_reply(api, call_find):
    statuses = iter([404, 200])

    def reply(seen):
        if "id" not in seen.json:
            return web.Response(status=202)
        answer = {"initialize": HELLO, "tools/list": {"tools": [FIND]}}.get(seen.json["method"])
        body = {"result": answer} if answer else {"error": {"code": -32603, "message": "It broke halfway."}}
        status = next(statuses) if seen.json["method"] == "tools/call" else 200
        return web.json_response(
            {"jsonrpc": "2.0", "id": seen.json["id"], **body}, status=status, headers={"mcp-session-id": "s"}
        )

    api.on("POST /", reply)
    assert (await call_find()).status == "unknown"


def javascript_reply(message):
    """What a server in JavaScript would answer, with a result that was cut inside an emoji."""
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "", "version": ""}},
        "tools/list": {"tools": [{"name": "find", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "hi \ud83d"}]},
    }
    found = results.get(message["method"])
    reply = {"result": found} if found else {"error": {"code": -32601, "message": "no such method"}}
    return {"jsonrpc": "2.0", "id": message["id"], **reply} if "id" in message else None


@pytest.mark.parametrize("transport", ["command", "url"])
async def test_half_a_surrogate_pair_in_a_result_is_replaced(api, call_find, transport):
    api.on("POST /", lambda seen: javascript_reply(seen.json) or web.Response(status=202))
    loop = (
        "for line in sys.stdin:\n if reply := javascript_reply(json.loads(line)): print(json.dumps(reply), flush=True)"
    )
    command = [sys.executable, "-c", f"import json, sys\n{getsource(javascript_reply)}\n{loop}"]
    result = await call_find({transport: command if transport == "command" else api.url})
    assert (result.status, result.text) == ("ok", "hi \ufffd")
