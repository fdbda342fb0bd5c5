"""Calls to the tools of real MCP servers."""

import asyncio
import json
import sys
from contextlib import closing

import pytest

from gateway.auth.principal import Principal
from gateway.config.settings import ConfigError
from gateway.transport.pool import NotSent
from gateway.transport.write_guard import guarded
from tests.harness.backend import eventually, until
from tests.harness.gateway import service, tool
from tests.harness.issuer import CLIENT, Issuer
from tests.harness.issuer import refusal as oauth_refusal
from tests.harness.model import call, calls
from tests.harness.programs import MCP_SERVER
from tests.harness.tools import KEY, attempt, compile_service, prepare, refusal, result_of
from tests.tools.mcp_servers import READ, TOOLS, over

pytest.importorskip("mcp")


@over("stdio", "http", "legacy")
async def test_calls_work_through_new_tools_a_timeout_a_crash_and_a_restart(server, connect, skip_time, monkeypatch):
    monkeypatch.setattr("gateway.tools.mcp.session.LIST_EVERY", 3600)  # so only an announcement shows a new tool
    server.start()
    catalog = await connect(mcp=server.mcp | {"shared": True})
    tools = catalog.tools
    assert tools["read_note"].definition.description == "Read a note."
    assert refusal(tools["read_note"], {"titel": "a"}).status == "invalid"
    assert (await result_of(tools["read_note"], {"title": "a"})).text == "3"
    assert (await result_of(tools["picture"])).images == ["data:image/png;base64,iVBORw0KGgo="]
    assert (await result_of(tools["notes_add"], {"text": "one"})).text == "added"
    failure = await result_of(tools["notes_add"], {"text": "bad"})
    assert (failure.status, "no bad notes" in failure.text) == ("failed", True)

    assert tools["later"].definition is None
    assert "lists no such tool" in refusal(tools["later"]).text
    version = catalog.version
    await result_of(tools["grow"])
    await until(lambda: catalog.version > version)
    assert (await result_of(tools["later"])).text == "new"

    slow = asyncio.create_task(attempt(tools["notes_add"], {"text": "slow"}, timeout=600))
    await until(lambda: "slow" in server.written())
    skip_time(600)
    assert (await slow).result.status == "unknown"
    assert (await result_of(tools["notes_add"], {"text": "crash"})).status == "unknown"
    if server.process:
        await asyncio.to_thread(server.process.wait)
        assert (await result_of(tools["notes_add"], {"text": "unsent"})).status == "failed"
        await asyncio.to_thread(server.start)
    assert (await result_of(tools["notes_add"], {"text": "two"})).status == "ok"
    assert server.written() == ["one", "slow", "crash", "two"]


@over("http", "legacy")
async def test_the_connection_block_applies_to_each_call_by_its_caller(server, connect):
    server.start()
    block = {"headers": {"X-Status": "{caller.user}"}, "query": {"v": 1, "who": "{caller.user}"}}
    tools = (await connect(auth={"basic": ["u", "pw"]}, **block)).tools
    users = ["ana", "bob", "eve"]
    results = await asyncio.gather(*(result_of(tools["inspect"], caller=Principal(KEY, user)) for user in users))
    for user, result in zip(users, results, strict=True):
        seen = json.loads(result.text)
        assert (seen["headers"]["x-status"], seen["query"]) == (user, f"v=1&who={user}")
        assert seen["headers"]["authorization"].startswith("Basic ")
    assert refusal(tools["inspect"], caller=Principal(KEY)).status == "denied"
    # A caller's own session fails at its handshake, before the write can leave.
    for status, expected in (
        ("403", "failed"),
        ("307", "failed"),
        ("502", "unknown" if server.kind == "http" else "failed"),
    ):
        result = await result_of(tools["notes_add"], {"text": "a"}, Principal(KEY, status))
        assert (result.status, f"HTTP {status}" in result.text) == (expected, True)


@over("legacy")
async def test_a_forwarded_token_is_never_shown_and_keeps_people_apart(server, connect):
    server.start()
    used = "{caller.headers.x-user-token}"
    headers = {"Authorization": f"Bearer {used}", "X-Id": "{call.idempotency_key}"}
    inspect = (await connect(headers=headers, query={"as": used})).tools["inspect"]
    ana, bob = (Principal(KEY, None, {"x-user-token": f"{name}/s+token"}) for name in ("ana", "bob"))
    seen = [json.loads((await result_of(inspect, caller=caller)).text) for caller in (ana, bob)]
    assert (seen[0]["headers"]["authorization"], seen[0]["query"]) == ("Bearer ***", "as=***")
    assert seen[0]["headers"]["mcp-session-id"] != seen[1]["headers"]["mcp-session-id"]
    call, retry, other = (prepare(inspect, {}, *who) for who in [(ana, "1"), (ana, "2"), (bob, "1")])
    assert call.preview() == other.preview()
    assert call.identity() == retry.identity() != other.identity()


@over("legacy", "http")
async def test_each_call_carries_the_token_that_was_exchanged_for_its_user(server, connect):
    server.start()
    with closing(Issuer()) as issuer:
        auth = {"token_exchange": {"token_url": f"{issuer.url}/token", **CLIENT}}
        tools = (await connect(auth=auth, tools=TOOLS | {"token_ending": READ})).tools
        assert not issuer.seen
        ana, bob, cy = (Principal(KEY, name, token=issuer.token(name)) for name in ("ana", "bob", "cy"))
        endings = [(await result_of(tools["token_ending"], caller=caller)).text for caller in (ana, bob, ana)]
        for_ana, for_bob = (token[-4:] for token in issuer.exchanged)
        assert endings == [for_ana, for_bob, for_ana]
        assert (
            json.loads((await result_of(tools["inspect"], caller=bob)).text)["headers"]["authorization"] == "Bearer ***"
        )

        issuer.on("POST /token", oauth_refusal("invalid_grant"))
        for caller in (cy, Principal(KEY, "dee")):
            assert (await result_of(tools["notes_add"], {"text": "one"}, caller=caller)).status == "failed"
        assert not server.notes.exists()


@over("http")
def test_through_the_gateway_a_late_server_joins_under_the_same_policy(server, serve, model, api, background):
    tools = {"notes_add": {"approval": "caller"}, "picture": READ, "read_note": READ | {"limits": {"calls": "1/hour"}}}
    gateway = serve(
        {"service": "notes", "mcp": server.mcp, "tools": tools},
        service(api, {"ping": tool("GET /ping")}),
        keys={"desk": {"secret": "desk-secret", "tools": ["ping", "*note*"]}},
    )
    auth = {"authorization": "Bearer desk-secret"}

    def offered():
        gateway.ask("desk-secret")
        return {entry["function"]["name"] for entry in model.requests[-1]["tools"]}

    assert offered() == {"ping"}
    server.start()
    eventually(lambda: offered() == {"ping", "notes_add", "read_note"}, 60)

    first = calls(call("notes_add", text="one"), call("notes_add", text="one"), call("read_note", title="a"))
    model.script(first, calls(call("read_note", title="b"), call("picture")), "Done.")
    answer = background(gateway.ask, "desk-secret")
    (approval,) = eventually(lambda: gateway.http.get("/v1/approvals", headers=auth).json()["data"])
    assert not server.notes.exists()
    gateway.http.post(f"/v1/approvals/{approval['id']}", json={"approve": True}, headers=auth)
    statuses = [entry["status"] for entry in answer.result(60).server_tool_calls]
    assert statuses[:4] == ["ok", "duplicate", "ok", "limited"]
    assert statuses[4] in ("invalid", "denied")
    assert server.written() == ["one"]


@over("stdio")
async def test_a_command_is_sent_no_write_that_its_guard_stops(server, connect):
    async def guard():
        raise NotSent("the key has gone")

    catalog = await connect()
    with guarded(guard):
        stopped = await result_of(catalog.tools["notes_add"], {"text": "one"})
    assert (stopped.status, "the key has gone" in stopped.text) == ("failed", True)
    await result_of(catalog.tools["notes_add"], {"text": "two"})
    assert server.written() == ["two"]


async def test_a_command_that_cannot_start_says_why(tmp_path, pool):
    catalog = compile_service(tmp_path, pool, {"mcp": {"command": ["./no-such-program"]}, "tools": {"a": {}}})
    await catalog.start(60)
    assert "no-such-program" in refusal(catalog.tools["a"]).text
    await catalog.close()


def test_a_missing_extra_is_a_config_error(tmp_path, pool, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match="pip install 'mcp"):
        compile_service(tmp_path, pool, {"mcp": {"command": MCP_SERVER}, "tools": {"a": {}}})
