"""`/mcp`, with the official client."""

import asyncio
import os
import subprocess
import sys
from contextlib import closing

import mcp_types as types
import pytest
from mcp import MCPError

from tests.direct.clients import DIRECT_KEYS, OLD, WHY, both_revisions, mcp_client, post
from tests.harness.approvals import APP, QUEUES, decide, pending, trail
from tests.harness.backend import PATIENCE, Gate, until
from tests.harness.gateway import service, tool
from tests.harness.issuer import Issuer
from tests.harness.shop import held, shop

YES = {"approval": types.ElicitResult(action="accept", content={})}


def user(action, asked=None):
    """Options for a client whose user answers every elicitation with `action`."""

    async def answer(_, params):
        if asked is not None:
            asked.append(params.message)
        return types.ElicitResult(action=action)

    return {"elicitation_callback": answer}


@both_revisions
async def test_a_large_grant_is_listed_in_pages_by_any_replica(serve, api, revision):
    tools = {f"t{n:03}": tool("GET /a" if n % 2 else "DELETE /a", {"id": "string"}) for n in range(230, -1, -1)}
    keys = {"app": {"secret": APP, "direct": True, "tools": ["*", "!t230"]}}
    replicas, listed, cursor = [serve(service(api, tools), keys=keys) for _ in range(2)], [], None
    for gateway in (*replicas, replicas[0]):
        async with mcp_client(gateway, revision) as client:
            page = await client.list_tools(cursor=cursor)
        listed, cursor = listed + page.tools, page.next_cursor
    assert cursor is None and [each.name for each in listed] == sorted(tools)[:-1]
    hints = [(each.annotations.read_only_hint, each.annotations.destructive_hint) for each in listed[:2]]
    assert hints == [(False, True), (True, False)] and listed[0].input_schema["required"] == ["id"]
    async with mcp_client(replicas[0], revision) as client:
        with pytest.raises(MCPError, match="no tool named 't230'"):
            await client.call_tool("t230", {"id": "A"})
        with pytest.raises(MCPError, match="cursor"):
            await client.list_tools(cursor="7")


@both_revisions
@pytest.mark.parametrize("rule", [{}, QUEUES | {"wait": "5m"}], ids=["attached", "detached"])
async def test_the_user_is_asked_for_a_callers_approval(serve, api, rule, revision):
    approval = rule | {"by": "caller", "if": "arguments.why != 'small'"}
    gateway, asked = serve(shop(api, refund={"approval": approval}), keys=DIRECT_KEYS), []
    for action, why, status in [("decline", "a", "denied"), ("cancel", "b", "denied"), ("accept", "c", "ok")]:
        async with mcp_client(gateway, revision, **user(action, asked)) as client:
            assert (await client.call_tool("refund", {"why": why})).meta["toolway/status"] == status
            assert "refund" in asked[-1] and f'"why": "{why}"' in asked[-1]
    async with mcp_client(gateway, revision, **user("decline", asked)) as client:
        assert not (await client.call_tool("refund", {"why": "small"})).is_error
    assert [seen.json["why"] for seen in api.seen] == ["c", "small"] and len(asked) == 3
    assert [entry["status"] for entry in trail(gateway, kind="approval")] == ["approved", "denied", "denied"]
    assert trail(gateway, kind="write")[1]["approval"]["decided_by"] == "app"


async def test_an_elicitation_answer_works_on_any_replica_once_and_for_that_call_alone(serve, api, store_url):
    keys = DIRECT_KEYS | {"twin": {"secret": f"{APP}2", "tools": ["*"], "direct": True}}
    first, second = (serve(shop(api, refund={"approval": "caller"}), keys=keys, store=store_url) for _ in range(2))

    async def send(gateway, arguments=WHY, key=APP, **answer):
        async with mcp_client(gateway, key=key, **user("decline")) as client:
            try:
                return await client.session.call_tool("refund", arguments, allow_input_required=True, **answer)
            except MCPError as error:
                return error.code

    answer = {"request_state": (await send(first)).request_state, "input_responses": YES}
    assert (await send(second, input_responses=YES)).result_type == "input_required"
    assert await send(second, {"why": "more"}, **answer) == types.INVALID_PARAMS
    assert await send(second, key=f"{APP}2", **answer) == types.INVALID_PARAMS
    assert not api.seen
    assert not (await send(second, **answer)).is_error
    assert await send(first, **answer) == types.INVALID_PARAMS
    assert len(api.seen) == 1


async def test_a_session_of_2025_is_served_by_replicas_in_turn(serve, api):
    replicas = [serve(shop(api, refund={"approval": "caller"}), keys=DIRECT_KEYS) for _ in range(2)]
    async with mcp_client(replicas, OLD, **user("accept")) as client:
        assert not (await client.call_tool("refund", WHY)).is_error
    assert len(api.seen) == 1


async def test_a_write_that_a_client_of_2025_has_cancelled_is_not_repeated(serve, api):
    """Such a client cancels in a separate request, which may reach another replica, and does not disconnect."""
    gate = Gate()
    api.on("POST /refund", lambda seen: held(gate, {})(seen) if len(api.seen) == 1 else {})
    replicas, sent = [serve(shop(api), keys=DIRECT_KEYS) for _ in range(2)], []
    async with mcp_client(replicas, OLD, sent=sent) as client:
        calling = asyncio.create_task(client.call_tool("refund", WHY))
        await until(lambda: api.seen)
        calling.cancel()
        async with asyncio.timeout(PATIENCE):
            while not any(b"notifications/cancelled" in body for body in sent):
                await asyncio.sleep(0)  # the retry is to come before the running call has looked for a cancellation
        assert (await client.call_tool("refund", WHY)).meta.get("toolway/error") == "possible_duplicate"
        gate.open()
        await until(lambda: not any(replica.open_runs() for replica in replicas))
        assert (await client.call_tool("refund", WHY)).meta["toolway/error"] == "possible_duplicate"
        for _ in range(2):
            assert not (await client.call_tool("refund", {"why": "late"})).is_error
    assert [seen.json["why"] for seen in api.seen] == ["broken", "late", "late"]


async def test_a_retry_that_overtakes_its_cancellation_is_not_sent(serve, api, monkeypatch):
    monkeypatch.setattr("gateway.api.mcp.session.CANCELLATION_LAG", 10 * PATIENCE)
    api.on("POST /refund", held(gate := Gate(), {}))
    gateway = serve(shop(api), keys=DIRECT_KEYS)
    accepts = {"accept": "application/json, text/event-stream"}
    headers = {"api-key": APP, "mcp-protocol-version": OLD, "mcp-session-id": "one", **accepts}

    def refund(id, **arguments):
        params = {"name": "refund", "arguments": arguments, "_meta": {"progressToken": id}}
        body = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
        return gateway.http.send(gateway.http.build_request("POST", "/mcp", json=body, headers=headers), stream=True)

    first = refund(1, **WHY)
    await until(lambda: api.seen)
    retry, *twins = refund(2, **WHY), refund(3, why="twice"), refund(4, why="twice")
    await until(lambda: len(api.seen) > 2 or api.seen[-1].json != WHY)
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    gateway.http.post("/mcp", json=cancel, headers=headers)
    gate.open()
    assert b"possible_duplicate" in retry.read()
    assert all(b'"toolway/status":"ok"' in twin.read() for twin in twins)
    assert [seen.json["why"] for seen in api.seen] == ["broken", "twice", "twice"]
    first.close()


async def test_a_write_whose_answer_got_lost_is_not_repeated_after_a_late_cancellation(serve, api, monkeypatch):
    gateway = serve(shop(api), keys=DIRECT_KEYS)
    accepts = {"accept": "application/json, text/event-stream"}
    headers = {"api-key": APP, "mcp-protocol-version": OLD, "mcp-session-id": "one", **accepts}

    def send(method, params, **id):
        body = {"jsonrpc": "2.0", "method": method, "params": params, **id}
        return gateway.http.post("/mcp", json=body, headers=headers)

    with monkeypatch.context() as patch:
        patch.setattr("gateway.api.mcp.session.RETRY_GRACE", 0.001)  # as if the client's timeout were longer
        send("tools/call", {"name": "refund", "arguments": WHY}, id=1)
        await until(lambda: not gateway.open_runs())
    send("notifications/cancelled", {"requestId": 1})
    assert "possible_duplicate" in send("tools/call", {"name": "refund", "arguments": WHY}, id=2).text
    assert len(api.seen) == 1


async def test_the_users_yes_reaches_a_call_that_is_queued_at_once(serve, api):
    gateway = serve(shop(api, refund={"approval": QUEUES | {"by": "caller"}}), keys=DIRECT_KEYS)
    async with mcp_client(gateway, **user("accept")) as client:
        assert not (await client.call_tool("refund", WHY)).is_error
    await until(lambda: api.seen)
    assert [seen.json for seen in api.seen] == [WHY]


@both_revisions
async def test_the_user_is_not_asked_for_someone_elses_approval(serve, api, revision):
    gateway, asked = serve(shop(api, refund={"approval": QUEUES}), keys=DIRECT_KEYS), []
    async with mcp_client(gateway, revision, **user("accept", asked)) as client:
        result = await client.call_tool("refund", WHY)
    assert result.meta["toolway/approval-id"] == pending(gateway)[0]["id"]
    assert not (asked or api.seen)


@both_revisions
async def test_a_client_that_cannot_ask_is_told_which_approval_it_awaits(serve, api, revision):
    gateway = serve(shop(api, refund={"approval": "caller"}), keys=DIRECT_KEYS)

    async def approve(progress, total, message):
        if message.startswith("awaiting approval"):
            decide(gateway, {"id": message.split()[-1]}, APP)

    async with mcp_client(gateway, revision) as client:
        assert not (await client.call_tool("refund", WHY, progress_callback=approve)).is_error
    assert len(api.seen) == 1


async def test_a_person_learns_where_to_sign_in_and_their_token_reaches_no_api(serve, api):
    forwards = {"headers": {"x-passed": "{caller.headers.authorization}"}}
    with closing(Issuer()) as issuer:
        gateway = serve(
            shop(api, order={"headers": {"x-user": "{caller.user}"}}, refund=forwards),
            issuers={"corp": issuer.config()},
            teams={"staff": {"groups": ["staff"], "tools": ["*"], "direct": True}},
        )
        challenge = gateway.http.post("/mcp", json={}).headers["www-authenticate"]
        metadata = gateway.http.get(challenge.split('"')[1]).json()
        assert (metadata["resource"], metadata["authorization_servers"]) == (f"{gateway.url}/mcp", [issuer.url])
        async with mcp_client(gateway, key=(token := issuer.token("ann", "staff"))) as client:
            await client.call_tool("get_order", {"id": "A"})
            await client.call_tool("refund", WHY)
    assert api.seen[0].headers["x-user"] == "ann@example.com"
    assert not [seen for seen in api.seen if token in str(seen.headers)]


def test_without_the_mcp_extra_the_route_says_what_to_install(serve, api, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['mcp'] = sys.modules['mcp_types'] = None")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    gateway = serve(shop(api), keys=DIRECT_KEYS, process=True, env={"PYTHONPATH": path})
    reply = gateway.http.post("/mcp", json={}, headers={"api-key": APP})
    assert (reply.status_code, "pip install" in reply.text) == (501, True)
    assert post(gateway).json()["status"] == "ok"


def test_start_up_does_not_load_the_sdk():
    program = "import sys, gateway.server.app; sys.exit('mcp' in sys.modules or 'mcp_types' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
