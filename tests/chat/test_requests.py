"""Chat completions requests: choosing server tools, bad input, and what passes through unchanged."""

import gzip
import json

import openai
import pytest
from aiohttp import web

from tests.harness.approvals import APP, OTHER
from tests.harness.backend import streamed
from tests.harness.gateway import QUESTION
from tests.harness.model import USAGE, calls, event
from tests.harness.shop import answer, order, refund, shop

CHAT = "/v1/chat/completions"
BODY = {"model": "m", "messages": QUESTION}


def test_server_tools_in_the_body_or_a_header_narrows_what_is_offered(serve, model, api):
    gateway = serve(shop(api), keys={"app": {"secret": APP, "tools": ["*"], "offer": "on_request"}})
    for fields, expected in [
        ({}, []),
        ({"extra_body": {"server_tools": ["get_*"]}}, ["get_order"]),
        ({"extra_headers": {"x-toolway-tools": "refund, get_order"}}, ["get_order", "refund"]),
        ({"extra_body": {"server_tools": []}, "n": 2}, []),
    ]:
        gateway.ask(APP, **fields)
        assert model.offered() == expected
        assert "server_tools" not in model.requests[-1]
    with pytest.raises(openai.BadRequestError, match="server_tools"):
        gateway.ask(APP, n=2, extra_body={"server_tools": ["*"]})


def test_a_request_may_name_many_tools_but_give_few_patterns(serve, model, api):
    gateway = serve(shop(api))
    gateway.ask(extra_body={"server_tools": [*(f"tool_{number}" for number in range(998)), "refund", "get_?rder"]})
    assert model.offered() == ["get_order", "refund"]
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


def test_bad_input_gets_an_error_that_names_the_cause(serve, model, api):
    gateway = serve(shop(api), max_body="1MB")
    for body, status, words in [
        (b'{"model": ', 400, "truncated"),
        (gzip.compress(json.dumps(BODY).encode()), 400, "compressed"),
        (b"[]", 400, "object"),
        (b'{"model": "m", "messages": [{"role": "user", "content": "caf\xe9"}]}', 400, "not UTF-8, at byte 60"),
        (b'{"model": "\xff", "messages": []}', 400, "model"),
        (BODY | {"Model": "big"}, 400, "'Model'"),
        (b'{"model":"m","x":' + b"[" * 200_000 + b"]" * 200_000 + b"}", 400, "nested too deeply"),
        ({"messages": QUESTION}, 400, "'model'"),
        ({"model": "m"}, 400, "'messages'"),
        (BODY | {"messages": []}, 400, "length >= 1"),
        (BODY | {"messages": [*QUESTION, 7]}, 400, "$[1]"),
        (BODY | {"messages": [{"content": "Hi"}]}, 400, "role"),
        (BODY | {"stream": "yes"}, 400, "'stream'"),
        (BODY | {"tools": [{"type": "function"}]}, 400, "name"),
        (BODY | {"tool_choice": "always"}, 400, "'tool_choice'"),
        (BODY | {"tool_choice": {"type": "function", "function": {"name": "nothing"}}}, 400, "not on offer"),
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


def test_an_unknown_route_gets_an_error_that_lists_the_known_ones(serve):
    gateway = serve()
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions") as raised:
        gateway.client().images.generate(prompt="A cat")
    assert raised.value.request_id
    assert gateway.http.get(CHAT).status_code == 405


def test_a_body_may_be_nested_200_deep(serve, model, api):
    nested = json.loads("[" * 197 + "]" * 197)
    model.script(calls(refund()), "Done.")
    assert answer(serve(shop(api)), user="ann", messages=[QUESTION[0] | {"novel": nested}])["statuses"] == ["ok"]


def test_with_no_server_tool_a_request_and_its_reply_pass_unchanged(serve, model):
    history = [{"role": "assistant", "tool_calls": [order()]}, {"role": "tool", "tool_call_id": "1", "content": "x"}]
    fields = {"n": 2, "logprobs": True, "tools": [{"google_search": {}}], "tool_choice": "any", "novel": [1]}
    request = BODY | fields | {"messages": QUESTION + history}
    head = {"id": "c", "created": 1, "model": "m-1", "system_fingerprint": "f"}
    said = {"role": "assistant", "content": "Hi", "annotations": [{"type": "novel"}], "novel": 1}
    choices = [{"index": n, "logprobs": {"content": [{"token": "Hi"}]}, "finish_reason": "stop"} for n in range(2)]
    usage = {"usage": USAGE | {"cost": 0.5}}
    completion = head | usage | {"object": "chat.completion", "choices": [c | {"message": said} for c in choices]}
    model.script(completion)
    gateway = serve()
    assert gateway.http.post(CHAT, json=request).json() == completion
    assert model.requests == [request]

    chunks = [head | {"choices": [choice | {"delta": said}]} for choice in choices]
    model.script(streamed(*map(event, [*chunks, head | usage | {"choices": []}]), b"data: [DONE]\n\n"))
    *chunks, last = (c.to_dict() for c in gateway.ask(stream=True, n=2, stream_options={"include_usage": True}))
    assert (head | usage).items() <= last.items()
    for number, expected in enumerate(choices):
        pieces = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == number]
        assert {name: value for piece in pieces for name, value in piece["delta"].items()} == said
        assert expected.items() <= {name: value for piece in pieces for name, value in piece.items()}.items()


def test_an_upstreams_error_keeps_its_other_fields_but_no_secret(serve, model):
    error = {"message": "Filtered.", "type": "t", "param": "p", "code": "c", "innererror": {"hate": True}}
    headers = {"x-should-retry": "false", "retry-after": "9"}
    model.script(web.json_response({"error": error | {"sent": [OTHER]}}, status=409, headers=headers))
    reply = serve(upstreams={"up": {"base_url": model.base_url, "api_key": OTHER}}).http.post(CHAT, json=BODY)
    assert reply.status_code == 409 and headers.items() <= dict(reply.headers).items()
    assert error.items() <= reply.json()["error"].items() and OTHER not in reply.text
