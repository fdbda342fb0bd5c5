"""What holds for a call with no model, whichever way it comes in."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.direct.clients import DIRECT_KEYS, NEW, WAYS, call, every_way, mcp_client, post
from tests.harness.approvals import APP, KEYS, OPS, OTHER, QUEUES, decide, pending, trail
from tests.harness.backend import eventually, until
from tests.harness.gateway import service, tool
from tests.harness.shop import shop

PNG = b"\x89PNG\r\n\x1a\n"


@every_way
async def test_calls_are_checked_limited_and_recorded(serve, api, way):
    gateway = serve(shop(api, refund={"limits": {"calls": "2/hour"}}), keys=DIRECT_KEYS)
    assert await call(gateway, way, "get_order", {"id": "B"}) == ("ok", '{"order": "B"}')
    status, text = await call(gateway, way, arguments={"cause": 1})
    assert status == "invalid" and "why" in text
    assert [(await call(gateway, way))[0] for _ in range(3)] == ["ok", "ok", "limited"]
    assert [seen.json for seen in api.sent("POST")] == [{"why": "broken"}] * 2

    admin = {"api-key": OTHER}
    await until(lambda: [entry["status"] for entry in trail(gateway, kind="write", key="app")] == ["ok", "ok"])
    await until(lambda: gateway.http.get("/console/api/runs", headers=admin).text.count('"req_') == 5)
    (usage,) = gateway.http.get("/v1/usage", headers=admin).json()["data"]
    assert (usage["key"], usage["requests"], usage["tool_calls"]) == ("app", 5, 3)
    metrics = gateway.http.get("/metrics", headers=admin).text
    assert f'operation="{"tool" if way == "http" else "mcp"}"' in metrics
    assert 'status="limited",tool="refund"} 1' in metrics


def test_null_arguments_and_half_a_surrogate_pair_are_taken(serve, api):
    api.on("*", {})
    gateway = serve(service(api, {"ping": tool("GET /"), "say": tool("POST /", {"text": "string"})}))
    assert post(gateway, "ping", None).json()["status"] == "ok"
    params = {"name": "say", "arguments": {"text": "\ud83d"}}
    message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    gateway.http.post("/mcp", content=message, headers={"content-type": "application/json"})
    assert api.seen[-1].json == {"text": "\ufffd"}


def test_a_tool_whose_server_never_started_says_why(serve):
    gateway = serve({"service": "notes", "mcp": {"command": ["no-such-program"]}, "tools": {"add": {}}})
    assert eventually(lambda: "no-such-program" in post(gateway, "add", {}).json()["result"])


def test_only_a_direct_key_gets_in_and_only_to_its_tools(serve, api):
    keys = DIRECT_KEYS | {"app": {"secret": APP, "team": "readers", "limits": {"requests": "2/hour"}}}
    gateway = serve(shop(api), keys=keys, teams={"readers": {"tools": ["*"], "read_only": True, "direct": True}})
    for path in ("/v1/tools/get_order", "/mcp"):
        replies = [gateway.http.post(path, json={}, headers={"api-key": key}) for key in ("wrong", OTHER)]
        assert [reply.status_code for reply in replies] == [401, 403]
    assert [post(gateway, name).json()["error"]["code"] for name in ("refund", "nothing")] == ["tool_not_found"] * 2
    assert post(gateway, "get_order", {"id": "A"}, argumnets={}).status_code == 400
    assert [post(gateway, "get_order", {"id": "A"}).status_code for _ in range(3)] == [200, 200, 429]
    assert len(api.seen) == 2


@pytest.mark.parametrize("way", ["http", NEW])
async def test_a_key_made_at_run_time_has_its_limits_and_approvals(serve, api, way):
    keys = {"ops": {"secret": OPS, "manage_keys": True}}
    gateway = serve(shop(api, refund={"approval": ["ops"]}), keys=keys)
    made = {"name": "app", "tools": ["*"], "direct": True, "limits": {"tool_calls": "2/hour"}}
    secret = gateway.http.post("/v1/keys", json=made, headers={"api-key": OPS}).json()["secret"]

    async def approved_refund(before_approving=lambda: None):
        asking = asyncio.create_task(call(gateway, way, key=secret))
        await until(lambda: pending(gateway))
        (approval,) = pending(gateway)
        before_approving()
        decide(gateway, approval)
        return (await asking)[0]

    assert await approved_refund() == "ok"
    assert [(await call(gateway, way, "get_order", {"id": id}, key=secret))[0] for id in "AB"] == ["ok", "limited"]
    gateway.http.patch("/v1/keys/app", json={"limits": {}}, headers={"api-key": OPS}).raise_for_status()
    assert await approved_refund(lambda: gateway.http.delete("/v1/keys/app", headers={"api-key": OPS})) != "ok"
    assert len(api.sent("POST")) == 1


def test_with_no_keys_anyone_may_call_and_name_a_user(serve, api):
    gateway = serve(shop(api, order={"headers": {"x-user": "{caller.user}"}}))
    reply = post(gateway, "get_order", {"id": "A"}, user="ann").json()
    assert reply == {"id": reply["id"], "status": "ok", "result": '{"order": "A"}'}
    assert api.seen[0].headers["x-user"] == "ann"


async def test_results_come_whole_up_to_max_result_and_with_images(serve, api):
    rows = [{"id": n, "text": "x" * 100} for n in range(2000)]
    api.on("GET /rows", rows)
    api.on("GET /photo", web.Response(body=PNG, content_type="image/png"))
    tools = {"whole": tool("GET /rows", max_result="1MB"), "cut": tool("GET /rows"), "photo": tool("GET /photo")}
    gateway = serve(service(api, tools), keys=DIRECT_KEYS)
    for way in WAYS:
        assert json.loads((await call(gateway, way, "whole", {}))[1]) == rows
        _, cut = await call(gateway, way, "cut", {})
        assert len(cut) < 34_000 and "2000 items" in cut and "read_result" not in cut
    assert post(gateway, "photo", {}).json()["images"] == ["data:image/png;base64,iVBORw0KGgo="]
    async with mcp_client(gateway) as client:
        _, image = (await client.call_tool("photo")).content
    assert (image.mime_type, image.data) == ("image/png", "iVBORw0KGgo=")


@every_way
async def test_an_after_rule_always_holds_a_direct_call_for_its_approver(serve, api, way):
    gateway = serve(shop(api, refund={"approval": {"by": ["ops"], "after": ["get_order"]}}), keys=DIRECT_KEYS)
    for approve, status in ((False, "denied"), (True, "ok")):
        waiting = asyncio.create_task(call(gateway, way))
        (approval,) = await until(lambda: pending(gateway))
        assert not api.seen
        decide(gateway, approval, approve=approve)
        assert (await waiting)[0] == status
    assert len(api.seen) == 1


def test_equal_detached_calls_share_an_approval_and_the_idempotency_key_then_gives_the_result(serve, api):
    gateway = serve(shop(api, refund={"approval": QUEUES}), keys=DIRECT_KEYS)
    replies = [post(gateway, once=once, user="ann").json() for once in ("k", "k", None, None)]
    (approval,) = pending(gateway)
    assert {(reply["status"], reply["approval_id"]) for reply in replies} == {("queued", approval["id"])}
    decide(gateway, approval)
    eventually(lambda: post(gateway, once="k", user="ann").json()["status"] == "ok")
    assert post(gateway, once="k", user="ann").json()["result"] == '{"refund": 1}'
    assert len(api.seen) == 1


@pytest.mark.parametrize("rule", [["ops"], QUEUES | {"wait": "5m"}], ids=["attached", "detached"])
def test_a_held_write_is_not_sent_once_its_key_has_lost_direct(serve, api, background, rule):
    gateway = serve(shop(api, refund={"approval": rule}), keys=DIRECT_KEYS)
    waiting = background(post, gateway)
    (approval,) = eventually(lambda: pending(gateway))
    gateway.edit_config(keys=KEYS)
    eventually(lambda: post(gateway, "nothing").status_code == 403)
    decide(gateway, approval, OPS)
    assert waiting.result().json()["status"] == "denied"
    assert not api.seen
