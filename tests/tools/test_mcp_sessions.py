"""The life of an MCP server's sessions and processes, and whose they are."""

import asyncio
import json
import os
import signal

import pytest

from gateway.auth.principal import Principal
from gateway.telemetry import log
from tests.harness.approvals import APP, KEYS, QUEUES, decide, pending, wait_for_result
from tests.harness.backend import until
from tests.harness.model import call, calls
from tests.harness.programs import MCP_SERVER
from tests.harness.shop import shop
from tests.harness.tools import KEY, attempt, result_of
from tests.tools.mcp_servers import READ, is_running, over

pytest.importorskip("mcp")


@over("stdio")
async def test_a_child_gets_only_its_own_environment_and_is_replaced_and_reaped(server, connect, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "not for children")
    logged = []
    monkeypatch.setattr(log, "write", lambda _, fields: logged.append(fields.get("line")))
    catalog = await connect()
    first = json.loads((await result_of(catalog.tools["inspect"])).text)
    assert (first["env"]["API_TOKEN"], first["folder"]) == ("***", str(tmp_path))
    assert "OPENAI_API_KEY" not in first["env"]
    await until(lambda: "token is ***" in logged)
    os.kill(first["pid"], signal.SIGKILL)
    await until(lambda: not is_running(first["pid"]))
    await result_of(catalog.tools["inspect"])  # the gateway may learn of the death only from this read
    assert (await result_of(catalog.tools["notes_add"], {"text": "after"})).status == "ok"
    second = json.loads((await result_of(catalog.tools["inspect"])).text)
    await catalog.close()
    assert not is_running(second["pid"])


@over("stdio")
async def test_a_child_outlives_a_reload_unless_its_command_changed(server, connect):
    async def pid(catalog):
        return json.loads((await result_of(catalog.tools["inspect"])).text)["pid"]

    old = await connect()
    first = await pid(old)
    new = await connect(tools={"inspect": READ | {"description": "Edited."}})
    await old.close()
    assert (await pid(new), new.tools["inspect"].definition.description) == (first, "Edited.")
    newest = await connect(mcp={"command": MCP_SERVER, "env": server.env | {"API_TOKEN": "rotated-0123456789"}})
    assert await pid(newest) != first
    assert await pid(new) == first
    await new.close()
    assert not is_running(first)


@over("stdio")
async def test_a_hung_child_is_replaced_once_a_call_has_timed_out(server, connect, monkeypatch):
    inspect = (await connect()).tools["inspect"]
    hung = json.loads((await result_of(inspect)).text)["pid"]
    os.kill(hung, signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr("gateway.tools.mcp.session.LIST_TIMEOUT", 0.1)
        assert (await attempt(inspect, timeout=0.1)).result.status == "failed"
        await until(lambda: not is_running(hung))
    assert (await result_of(inspect)).status == "ok"


async def remember(catalog, user, text, timeout=60):
    return (await attempt(catalog.tools["remember"], {"text": text}, Principal(KEY, user), timeout)).result.text


@over("stdio", "legacy")
async def test_each_caller_has_a_session_that_outlives_a_reload_unless_it_is_shared(server, connect):
    server.start()
    old = await connect()
    first = await asyncio.gather(remember(old, "ana", "a"), remember(old, "ana", "a"), remember(old, "bob", "b"))
    assert sorted(first) == ["a", "a a", "b"]
    new = await connect(tools={"remember": {"description": "Edited."}})
    await old.close()
    assert await remember(new, "bob", "c") == "b c"
    shared = await connect(mcp=server.mcp | {"shared": True})
    assert [await remember(shared, "ana", "a"), await remember(shared, "bob", "b")] == ["a", "a b"]


@over("legacy")
async def test_at_the_cap_a_caller_waits_for_an_idle_session_to_be_closed(server, connect):
    server.start()
    catalog = await connect(mcp=server.mcp | {"max_sessions": 1}, timeout="0.1s")
    assert await remember(catalog, "ana", "a") == "a"
    busy = asyncio.create_task(remember(catalog, "ana", "wait"))
    await asyncio.sleep(0)  # it takes its session
    assert "not sent: the MCP server has no session free" in await remember(catalog, "bob", "early", timeout=0.3)
    waiting = asyncio.create_task(remember(catalog, "bob", "b"))
    server.notes.touch()
    assert (await busy, await waiting) == ("a wait", "b")
    assert await remember(catalog, "ana", "again") == "again"


@over("stdio")
def test_the_model_is_told_once_that_its_session_was_replaced(server, serve, model):
    tools = {"remember": READ | {"cache": "1h"}, "notes_add": {}}
    gateway = serve({"service": "notes", "mcp": server.mcp, "tools": tools})

    def told(user, name, text):
        model.script(calls(call(name, text=text)), "Done.")
        gateway.ask(user=user)
        return model.results()[-1]

    assert told("ana", "remember", "a") == "a"
    told("ana", "notes_add", "crash")
    assert told("bob", "remember", "b") == "b"
    assert told("ana", "remember", "c").startswith("c\nNote: the earlier session")
    assert [told("ana", "remember", text) for text in "cd"] == ["c", "c d"]
    told("ana", "notes_add", "crash")
    assert told("ana", "notes_add", "one").startswith("added\nNote: the earlier session")


@over("stdio")
def test_a_queued_call_goes_to_its_callers_session_although_another_tool_reads_the_header(server, serve, model, api):
    notes = {"remember": {"approval": QUEUES | {"if": "arguments.text == 'held'"}}}
    by_header = shop(api, order={"headers": {"x-person": "{caller.headers.x-person-id}"}})
    gateway = serve({"service": "notes", "mcp": server.mcp, "tools": notes}, by_header, keys=KEYS)
    model.script(calls(call("remember", text="a")), calls(call("remember", text="held")), "Done.")
    gateway.ask(APP, extra_headers={"x-person-id": "ana"})
    (approval,) = pending(gateway)
    decide(gateway, approval)
    assert wait_for_result(gateway, approval) == "ok"
    model.script(calls(call("remember", text="b")), "Done.")
    gateway.ask(APP, extra_headers={"x-person-id": "ana"})
    assert model.results() == ["a held b"]


@over("http")
async def test_a_stateless_server_has_no_cap(server, connect):
    server.start()
    catalog = await connect(mcp=server.mcp | {"max_sessions": 1}, timeout="1h")
    assert [await remember(catalog, "ana", "a"), await remember(catalog, "bob", "b")] == ["a", "a b"]


@over("stdio")
async def test_an_idle_process_is_stopped(server, connect, monkeypatch):
    inspect = (await connect()).tools["inspect"]
    monkeypatch.setattr("gateway.tools.mcp.session.LIST_EVERY", 0.05)
    monkeypatch.setattr("gateway.tools.mcp.session.IDLE_TIMEOUT", 0)
    pid = json.loads((await result_of(inspect)).text)["pid"]
    await until(lambda: not is_running(pid))


@over("legacy")
async def test_a_session_that_a_restart_ended_costs_no_call(server, connect):
    server.start()
    tools = (await connect()).tools
    assert (await result_of(tools["inspect"])).status == "ok"
    await asyncio.to_thread(server.start)
    assert (await result_of(tools["notes_add"], {"text": "one"})).status == "ok"
    assert server.written() == ["one"]
