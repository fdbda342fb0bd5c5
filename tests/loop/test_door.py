"""Keys, grants, bad input, and the smaller endpoints."""

import hashlib
import json

import openai
import pytest

from gateway.config.settings import ConfigError
from gateway.server.snapshot import check
from tests.harness.gateway import QUESTION, write_config
from tests.harness.model import calls
from tests.harness.shop import answer, order, refund, shop

APP, OTHER = "sk-app-0123456789abcdef", "sk-other-0123456789abcdef"
CHAT = "/v1/chat/completions"
BODY = {"model": "m", "messages": QUESTION}


def offered(model):
    return [tool["function"]["name"] for tool in model.requests[-1].get("tools", ())]


def test_keys_and_their_grants(serve, model, api):
    keys = {
        "app": {"sha256": ["0" * 64, hashlib.sha256(APP.encode()).hexdigest()], "team": "desk", "show_results": True},
        "other": {"secret": OTHER},
    }
    teams = {"desk": {"tools": ["get_*"], "models": ["m"]}}
    gateway = serve(shop(api), keys=keys, teams=teams, models={"m": "up/m", "big": "up/big"})
    with pytest.raises(openai.AuthenticationError):
        gateway.ask("wrong")
    assert gateway.http.post(CHAT, json=BODY).status_code == 401
    with pytest.raises(openai.PermissionDeniedError, match="big"):
        gateway.ask(APP, model="big")

    model.script(calls(order(), refund()), "Done.")
    got = answer(gateway, key=APP)
    assert (offered(model), got["statuses"], api.sent("POST")) == (["get_order"], ["ok", "invalid"], [])
    assert got["ran"][0]["result"] == '{"order": "A"}'
    assert APP not in repr([(seen.headers, seen.body) for seen in model.seen + api.seen])

    gateway.ask(OTHER)
    assert offered(model) == []
    assert [listed.id for listed in gateway.client(APP).models.list()] == ["m"]
    assert [tool["name"] for tool in gateway.http.get("/v1/tools", headers={"api-key": APP}).json()["data"]] == [
        "get_order"
    ]
    assert gateway.http.get("/metrics", headers={"api-key": APP}).status_code == 403
    assert gateway.http.get("/healthz").is_success and gateway.http.get("/readyz").is_success


def test_a_request_narrows_what_is_offered(serve, model, api):
    gateway = serve(shop(api), keys={"app": {"secret": APP, "tools": ["*"], "offer": "on_request"}})
    for fields, expected in [
        ({}, []),
        ({"extra_body": {"server_tools": ["get_*"]}}, ["get_order"]),
        ({"extra_headers": {"x-toolway-tools": "refund, get_order"}}, ["get_order", "refund"]),
        ({"extra_body": {"server_tools": []}, "n": 2}, []),
    ]:
        gateway.ask(APP, **fields)
        assert offered(model) == expected
        assert "server_tools" not in model.requests[-1]
    with pytest.raises(openai.BadRequestError, match="server_tools"):
        gateway.ask(APP, n=2, extra_body={"server_tools": ["*"]})


def test_a_request_may_name_many_tools_but_give_few_patterns(serve, model, api):
    gateway = serve(shop(api))
    gateway.ask(extra_body={"server_tools": [*(f"tool_{number}" for number in range(998)), "refund", "get_?rder"]})
    assert offered(model) == ["get_order", "refund"]
    patterns = [f"tool_{number}_*" for number in range(200)]
    for fields in (
        {"extra_body": {"server_tools": patterns}},
        {"extra_headers": {"x-toolway-tools": ",".join(patterns)}},
    ):
        with pytest.raises(openai.BadRequestError, match="1,000 characters"):
            gateway.ask(**fields)


def test_other_fields_go_upstream_untouched(serve, model, api):
    fields = {"temperature": 0.25, "seed": 2**63, "novel": {"a": [None]}, "user": "ann"}
    assert serve(shop(api)).http.post("/chat/completions", json=BODY | fields).is_success
    assert (BODY | fields).items() <= model.requests[0].items()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "rebound.example:8080"}, 403),
        ({"host": "127.0.0.1.example"}, 403),
        ({"origin": "https://site.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"host": "[::1]:1", "origin": "http://[::1]:1", "content-type": "Application/JSON; charset=utf-8"}, 200),
    ],
)
def test_with_no_keys_a_web_page_cannot_drive_the_gateway(serve, model, headers, status):
    reply = serve().http.post(CHAT, json=BODY, headers=headers)
    assert (reply.status_code, len(model.seen)) == (status, status == 200)


def test_a_public_host_needs_keys_and_a_store(tmp_path):
    path = write_config(tmp_path, {"upstreams": {"up": {"base_url": "http://127.0.0.1:1/v1"}}}, [])
    check(path)
    with pytest.raises(ConfigError) as raised:
        check(path, public=True)
    assert [problem.field for problem in raised.value.problems] == ["keys", "store"]


def test_bad_input_gets_an_error_that_names_the_cause(serve, model, api):
    gateway = serve(shop(api), max_body="1MB")
    for body, status, words in [
        (b'{"model": ', 400, "truncated"),
        (b"[]", 400, "object"),
        (b'{"model": "\xff", "messages": []}', 400, "model"),
        (b'{"model":"m","x":' + b"[" * 200_000 + b"]" * 200_000 + b"}", 400, "nested too deeply"),
        ({"messages": QUESTION}, 400, "'model'"),
        ({"model": "m"}, 400, "'messages'"),
        (BODY | {"messages": []}, 400, "length >= 1"),
        (BODY | {"messages": [*QUESTION, 7]}, 400, "$[1]"),
        (BODY | {"messages": [{"content": "Hi"}]}, 400, "role"),
        (BODY | {"stream": "yes"}, 400, "'stream'"),
        (BODY | {"tools": [{"type": "function"}]}, 400, "name"),
        (BODY | {"tool_choice": "always"}, 400, "'tool_choice'"),
        (BODY | {"server_tools": "get_*"}, 400, "'server_tools'"),
        (BODY | {"padding": "x" * (1 << 20)}, 413, "max_body"),
        (iter([b" " * (1 << 19)] * 3), 413, "max_body"),
    ]:
        content = json.dumps(body) if isinstance(body, dict) else body
        reply = gateway.http.post(CHAT, content=content, headers={"content-type": "application/json"})
        assert (reply.status_code, words in reply.json()["error"]["message"]) == (status, True), reply.text
        assert reply.headers["x-request-id"]
    assert model.seen == []


def test_a_body_saved_with_a_byte_order_mark_is_read(serve):
    content = json.dumps(BODY, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    assert serve().http.post(CHAT, content=content, headers={"content-type": "application/json"}).is_success


def test_other_endpoints_say_what_is_served(serve):
    gateway = serve()
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions") as raised:
        gateway.client().responses.create(model="m", input="Hi")
    assert raised.value.request_id
    assert gateway.http.get(CHAT).status_code == 405
