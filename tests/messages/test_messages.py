"""What is particular to the Messages API. tests/adapters/test_scenarios.py has what it shares with the others."""

import json

import anthropic
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from gateway.api.messages.block_writer import BlockWriter
from gateway.core.sse import SseParser
from tests.harness.approvals import decide
from tests.harness.backend import streamed
from tests.harness.callers import MessagesCaller
from tests.harness.gateway import QUESTION
from tests.harness.model import Say, call, calls, event
from tests.harness.shop import both_ways, order, refund, shop

PICK = {"name": "pick", "input_schema": {"type": "object"}}
SECRETS = {name: f"sk-{name}-0123456789abcdef" for name in ("app", "ops")}
KEYS = {
    "app": {"secret": SECRETS["app"], "tools": ["*"], "models": ["m"]},
    "ops": {"secret": SECRETS["ops"], "tools": ["*"], "show_results": True},
}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def post(gateway, path="", headers=None, **fields):
    body = {"model": "m", "max_tokens": 100, "messages": QUESTION, **fields}
    return gateway.http.post(f"/v1/messages{path}", json=body, headers=headers)


def events_of(lines):
    return (json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: "))


def user(*content):
    return {"role": "user", "content": list(content)}


@both_ways
def test_a_server_calls_result_is_shown_only_to_a_key_that_may_see_it(serve, api, model, stream):
    gateway = serve(shop(api), keys=KEYS)
    for key, shown in ("app", "ok"), ("ops", '{"order": "A"}'):
        model.script(calls(call("get_order", '{\n"id": "A"}')), "Monday.")
        use, result, _ = MessagesCaller(gateway, stream, SECRETS[key]).message()["content"]
        assert use == {
            "type": "mcp_tool_use",
            "id": use["id"],
            "name": "get_order",
            "server_name": "shop",
            "input": {"id": "A"},
        }
        assert (result["tool_use_id"], result["is_error"], result["content"][0]["text"]) == (use["id"], False, shown)


def test_echoed_calls_tell_the_model_what_was_done_when_memory_cannot(serve, api, model):
    ask = MessagesCaller(serve(shop(api)), stream=False)
    model.script(calls(refund()), "Refunded.")
    ask([{"role": "user", "content": "Other words."}, *ask().echo, *QUESTION])
    [result] = model.results()
    assert "'ok'" in result and model.requests[-1]["messages"][1]["tool_calls"][0]["function"]["name"] == "refund"


def test_errors_have_anthropics_shape(serve, api, model):
    gateway, key = serve(shop(api), keys=KEYS, max_body="10KB"), {"x-api-key": SECRETS["app"]}
    model.script(web.json_response({"error": {"message": "Busy."}}, status=503, headers={"retry-after": "30"}))
    for reply, status, kind, words in [
        (post(gateway), 401, "authentication_error", "key"),
        (post(gateway, "/count_tokens"), 401, "authentication_error", "key"),
        (post(gateway, headers=key, system="x" * 20_000), 413, "request_too_large", ""),
        (post(gateway, headers=key), 503, "overloaded_error", "Busy."),
        (post(gateway, "/batches", key), 404, "not_found_error", "not served"),
        (post(gateway, headers=key, model="big"), 403, "permission_error", "'big'"),
        (post(gateway, headers=key, fallbacks=[{"model": "big"}]), 403, "permission_error", "'big'"),
        (post(gateway, headers=key, tools=[{"type": "advisor", "model": "big"}]), 403, "permission_error", "'big'"),
    ]:
        assert (reply.status_code, reply.json()["type"], reply.json()["error"]["type"]) == (status, "error", kind)
        assert words in reply.json()["error"]["message"]


def test_a_bad_request_names_its_fault(serve, api, model):
    gateway = serve(shop(api))
    document = {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}
    for fields, words in [
        ({"messages": []}, "'messages'"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0]"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0]"),
        ({"messages": [user({"text": "x"})]}, "'type'"),
        ({"messages": [user({"type": "text"})]}, "'text'"),
        ({"messages": [user({"type": "tool_result"})]}, "tool_use_id"),
        ({"messages": [user({"type": "image"})]}, "source"),
        ({"messages": [user(document)]}, "base64"),
        ({"messages": [*QUESTION, {"role": "assistant", "content": [{"type": "tool_use", "id": 1}]}]}, "messages[1]"),
        ({"tools": [{}]}, "tools[0]"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ({"tool_choice": {"type": "tool", "name": "absent"}}, "'absent'"),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers"),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "whole history"),
    ]:
        reply = post(gateway, **fields)
        assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")
        assert words in reply.json()["error"]["message"]
    assert not model.seen


def test_a_request_is_translated_for_a_chat_upstream(serve, api, model):
    notes = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Be early."}}
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": PICK}}
    messages = [
        user(notes, {"type": "text", "text": "Look.", "cache_control": {"type": "ephemeral"}}),
        {"role": "system", "content": [{"type": "text", "text": "You may pick."}, added]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_1", "name": "pick", "input": {}}]},
        user({"type": "tool_result", "tool_use_id": "toolu_1", "content": [{"type": "text", "text": "This:"}, IMAGE]}),
    ]
    options = {"stop_sequences": ["END"], "top_k": 5, "temperature": 0, "metadata": {"user_id": "ann"}}
    options |= {"thinking": {"type": "enabled", "budget_tokens": 5000}, "thread": {"type": "create"}}
    model.script(calls(call("pick")))
    reply = post(serve(shop(api)), headers={"anthropic-beta": "x"}, messages=messages, system="Be brief.", **options)
    assert [block["type"] for block in reply.json()["content"]] == ["tool_use"]
    sent = model.requests[0]
    assert [tool["function"]["name"] for tool in sent.pop("tools")] == ["pick", "get_order", "refund"]
    *texts, (role, images) = [(message["role"], message["content"]) for message in sent.pop("messages")]
    assert texts == [
        ("system", "Be brief."),
        ("user", "Notes\nBe early.\n\nLook."),
        ("system", "You may pick."),
        ("assistant", ""),
        ("tool", "This:"),
    ]
    assert (role, images[-1]["image_url"]["url"]) == ("user", "data:image/png;base64,AAAA")
    assert sent == {
        "model": "m",
        "max_tokens": 100,
        "stop": ["END"],
        "temperature": 0,
        "user": "ann",
        "reasoning_effort": "medium",
    }
    assert "anthropic-beta" not in model.seen[0].headers


@both_ways
def test_another_apis_reasoning_is_shown_only_if_thinking_was_asked_for(serve, model, stream):
    model.script(Say("Monday.", reasoning="Hm."))
    assert MessagesCaller(serve(), stream).message()["content"] == [{"type": "text", "text": "Monday."}]


@pytest.mark.parametrize("has_tools", [False, True])
def test_calls_whose_arguments_arrive_interleaved_become_whole_blocks(serve, api, model, has_tools):
    def piece(index, arguments, **more):
        fragment = {"index": index, "function": {"arguments": arguments, **more}}
        return event({"id": "c", "choices": [{"index": 0, "delta": {"tool_calls": [fragment]}}]})

    end = event({"id": "c", "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]})
    pieces = piece(0, '{"a"', name="pick"), piece(1, '{"b"', name="pick"), piece(0, ":1}"), piece(1, ":2}")
    model.script(streamed(*pieces, end))
    message = MessagesCaller(serve(*[shop(api)] * has_tools), stream=True).message(tools=[PICK])
    assert [block["input"] for block in message["content"]] == [{"a": 1}, {"b": 2}]


def test_a_ping_announces_an_approval_and_the_clients_call_stays_open_until_it_is_decided(serve, api, model):
    gateway = serve(shop(api, refund={"approval": "caller"}))
    model.script(calls(call("pick"), refund()))
    body = {"model": "m", "max_tokens": 100, "messages": QUESTION, "tools": [PICK], "stream": True}
    with gateway.http.stream("POST", "/v1/messages", json=body) as reply:
        events, kinds = events_of(reply.iter_lines()), []
        while (last := next(events))["type"] != "ping":
            kinds.append(last["type"])
        assert "content_block_stop" not in kinds and not api.seen
        decide(gateway, {"id": last["server_tool_calls"][0]["approval_id"]}).raise_for_status()
        *_, ending, _ = events
    assert (ending["delta"]["stop_reason"], ending["server_tool_calls"][0]["status"]) == ("tool_use", "ok")


def test_tokens_are_estimated_with_the_tools_that_the_gateway_adds(serve, api, model):
    count = serve(shop(api)).anthropic().messages.count_tokens
    bare, whole = (count(model="m", messages=QUESTION, extra_body={"server_tools": tools}) for tools in ([], ["*"]))
    assert 5 < bare.input_tokens < whole.input_tokens - 50 and not model.seen


def test_an_error_in_a_stream_is_raised(serve, api, model):
    too_long = {"error": {"message": "Your request exceeded model token limit: 8192"}}
    model.script(calls(order()), web.json_response(too_long, status=400))
    with pytest.raises(anthropic.APIStatusError, match="prompt is too long: Your request"):
        MessagesCaller(serve(shop(api)), stream=True)()


@given(st.lists(st.tuples(st.sampled_from(["open", "grow", "close"]), st.integers(0, 9), st.text(max_size=3))))
def test_blocks_are_written_in_order_however_they_are_made(steps):
    writer, blocks, texts = BlockWriter(), [], []
    for step, number, text in steps:
        if step == "open":
            blocks.append(writer.open({"type": "text", "text": ""}))
            texts.append([])
        elif blocks and (block := blocks[number % len(blocks)]).is_open:
            if step == "close":
                writer.close(block)
            else:
                block.grow(text)
                texts[block.index].append(text)
    writer.close_all()
    events = map(json.loads, SseParser().feed(b"".join(writer.events)))
    assert [(each["index"], each["delta"]["text"] if "delta" in each else each["type"]) for each in events] == [
        (index, each)
        for index, grown in enumerate(texts)
        for each in ("content_block_start", *grown, "content_block_stop")
    ]


@both_ways
def test_usage_is_the_sum_and_lists_each_round(serve, api, model, stream):
    def usage(prompt, cached):
        return {"prompt_tokens": prompt, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": cached}}

    model.script(Say(None, [order("A")], usage=usage(100, 0)), Say("Monday.", usage=usage(130, 100)))
    total = MessagesCaller(serve(shop(api)), stream).message()["usage"]
    counts = [(each["input_tokens"], each["cache_read_input_tokens"]) for each in (*total["iterations"], total)]
    assert counts == [(100, 0), (30, 100), (130, 100)]


@both_ways
def test_a_stop_sequence_is_reported_if_the_upstream_names_one_of_the_requests(serve, model, stream):
    ask = MessagesCaller(serve(), stream)
    for named, ending in (
        ({"stop_reason": "END"}, ("stop_sequence", "END")),
        ({"matched_stop": "END"}, ("stop_sequence", "END")),
        ({"matched_stop": 2}, ("end_turn", None)),
        ({"stop_reason": "<|im_end|>"}, ("end_turn", None)),
    ):
        reply = {"choices": [{"delta" if stream else "message": {"content": "One."}, "finish_reason": "stop", **named}]}
        model.script(streamed(event(reply), b"data: [DONE]\n\n") if stream else reply)
        message = ask.message(stop_sequences=["END"])
        assert (message["stop_reason"], message["stop_sequence"]) == ending
