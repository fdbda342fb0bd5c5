"""Between a Messages client and an Anthropic upstream, nothing is lost."""

from contextlib import closing

import anthropic
import pytest
from aiohttp import web

from tests.harness.apis import AnthropicModel, frames
from tests.harness.backend import Backend, streamed
from tests.harness.callers import MessagesCaller
from tests.harness.gateway import QUESTION
from tests.harness.model import Say
from tests.harness.shop import both_ways, order, shop

MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
CITATION = {
    "type": "web_search_result_location",
    "url": "https://example.com",
    "cited_text": "x",
    "encrypted_index": "e",
}
CALLER = {"caller": {"type": "code_execution_20250825", "tool_id": "srvtoolu_2"}}
# Each block of a reply, what it lacks when it starts, and its deltas.
BLOCKS = [
    (
        {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
        {"thinking": "", "signature": ""},
        [{"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": "sig"}],
    ),
    ({"type": "redacted_thinking", "data": "secret"}, {}, []),
    (
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}},
        {"input": {}},
        [{"type": "input_json_delta", "partial_json": '{"query": "q"}'}],
    ),
    ({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}, {}, []),
    ({"type": "text", "text": "It is "}, {"text": ""}, [{"type": "text_delta", "text": "It is "}]),
    (
        {"type": "text", "text": "sunny.", "citations": [CITATION]},
        {"text": "", "citations": []},
        [{"type": "citations_delta", "citation": CITATION}, {"type": "text_delta", "text": "sunny."}],
    ),
]
CONTENT = [block for block, _, _ in BLOCKS]
USAGE = {"input_tokens": 7, "output_tokens": 3, "server_tool_use": {"web_search_requests": 1, "web_fetch_requests": 0}}
ENDING = {"stop_reason": "stop_sequence", "stop_sequence": "END"}


def reply(*calls, **ending):
    blocks = [*BLOCKS, *((made, {}, []) for made in calls)]
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude"}
    events = [
        {"type": "message_start", "message": head | {"content": [], "usage": {"input_tokens": 7, "output_tokens": 1}}}
    ]
    for index, (block, blank, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events += [{"type": "ping"}, {"type": "content_block_stop", "index": index}]
    events += [{"type": "message_delta", "delta": ending, "usage": USAGE}, {"type": "message_stop"}]
    whole = head | ending | {"content": [block for block, _, _ in blocks], "usage": USAGE}
    return lambda seen: streamed(*frames(events)) if seen.json.get("stream") else whole


@pytest.fixture
def claude():
    with closing(Backend()) as backend:
        backend.config = {"upstreams": {"up": {"base_url": f"{backend.url}/v1", "api": "anthropic", "api_key": "ours"}}}
        yield backend


@both_ways
def test_a_request_and_its_reply_pass_whole(serve, claude, stream):
    made = {"type": "tool_use", "id": "toolu_1", "name": "bash", "input": {"command": "ls"}, **CALLER}
    request = {
        "model": "m",
        "max_tokens": 4000,
        "system": [{"type": "text", "text": "Be brief.", **MARK}],
        "messages": [
            {"role": "user", "content": [{"type": "document", "source": {"type": "file", "file_id": "f"}, **MARK}]},
            {
                "role": "system",
                "content": [{"type": "text", "text": "It is noon."}],
                "output_config": {"effort": "low"},
            },
            {"role": "assistant", "content": [*CONTENT, made | MARK]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "a.txt"}]},
        ],
        "tools": [{"type": "web_search_20250305", "name": "web_search"}, {"type": "bash_20250124", "name": "bash"}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
        "metadata": {"user_id": "ann"},
        "service_tier": "standard_only",
        "stop_sequences": ["END"],
    }
    ask = MessagesCaller(serve(**claude.config), stream)
    claude.on("POST /v1/messages", reply(**ENDING))
    message = ask.message(**request, betas=["one", "two"], extra_headers={"anthropic-version": "2026-10-21"})
    [seen] = claude.seen
    assert seen.json == request | {"stream": stream}
    sent = [seen.headers[name] for name in ("anthropic-beta", "anthropic-version", "x-api-key")]
    assert sent == ["one,two", "2026-10-21", "ours"]
    assert (ENDING | {"id": "msg_1", "content": CONTENT, "usage": USAGE}).items() <= message.items()

    claude.on("POST /v1/messages", reply(made, stop_reason="tool_use"))
    assert ask.message(**request)["content"] == [*CONTENT, made]


@both_ways
def test_every_rounds_blocks_are_shown_and_sent_back(serve, claude, api, stream):
    made = {"type": "tool_use", "id": "toolu_1", "name": "get_order", "input": {"id": "A"}}
    replies = iter([reply(made, stop_reason="tool_use"), reply(stop_reason="pause_turn")])
    claude.on("POST /v1/messages", lambda seen: next(replies))
    message = MessagesCaller(serve(shop(api), **claude.config), stream).message()
    assert [block for block in message["content"] if not block["type"].startswith("mcp_")] == CONTENT * 2
    assert (message["stop_reason"], message["usage"]["server_tool_use"]["web_search_requests"]) == ("pause_turn", 2)
    assert claude.seen[1].json["messages"][1]["content"] == [*CONTENT, made]


@pytest.mark.parametrize(("name", "stream"), [("screenshot", True), ("get_order", False), ("get_order", True)])
def test_a_call_to_a_toolset_is_the_clients_whatever_its_name(serve, claude, api, stream, name):
    made = {"type": "tool_use", "id": "toolu_1", "name": name, "input": {"id": "A"}, "toolset_name": "computer"}
    ours = {"type": "tool_use", "id": "toolu_2", "name": "get_order", "input": {"id": "B"}}
    replies = iter([reply(made, ours, stop_reason="tool_use"), reply(stop_reason="end_turn")])
    claude.on("POST /v1/messages", lambda seen: next(replies))
    ask, tools = MessagesCaller(serve(shop(api), **claude.config), stream), [{"type": "computer_toolset_20260801"}]
    content = ask.message(tools=tools)["content"]
    (shown,) = [block for block in content if block["type"] == "tool_use"]
    assert shown == made | {"id": shown["id"]}
    result = {"type": "tool_result", "tool_use_id": shown["id"], "content": "Done."}
    history = [*QUESTION, {"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    ask.message(tools=tools, messages=history)
    assert claude.seen[1].json["messages"][1]["content"][-2:] == [made, ours]
    assert [seen.path[-1] for seen in api.seen] == ["B"]


def test_the_provider_counts_tokens_if_it_can(serve, claude, api):
    count = serve(shop(api), **claude.config).anthropic().messages.count_tokens
    assert 50 < count(model="m", messages=QUESTION).input_tokens < 500
    claude.on("POST /v1/messages/count_tokens", {"input_tokens": 4242})
    assert count(model="m", messages=QUESTION).input_tokens == 4242
    sent = claude.seen[-1].json
    assert (sorted(sent), len(sent["tools"])) == (["messages", "model", "tools"], 2)
    claude.on("POST /v1/messages/count_tokens", web.json_response({"error": {"message": "No."}}, status=400))
    with pytest.raises(anthropic.BadRequestError, match="400 No"):
        count(model="m", messages=QUESTION)


def test_thinking_that_was_signed_with_forgotten_rounds_is_dropped(serve, api):
    with closing(AnthropicModel()) as model:
        ask = MessagesCaller(serve(shop(api), upstreams=model.upstreams), stream=False)
        model.script(
            Say(calls=[order()], reasoning="Look."), Say("Monday.", reasoning="Tell."), Say("Yes.", reasoning="Hm.")
        )
        history = [*QUESTION, *ask().echo, {"role": "user", "content": "Sure?"}]
        history += [*ask(history).echo, {"role": "user", "content": "Thanks."}]
        assert ask(history).text == "Yes." and not model.refusals
        assert [kind for kind, *_ in model.heard()].count("reasoning") == 3
        history[0] = {"role": "user", "content": "Other words."}
        assert ask(history).text == "Yes." and len(model.refusals) == 1
        assert "reasoning" not in [kind for kind, *_ in model.heard()]


def test_a_block_with_no_type_does_not_lose_the_answer(serve):
    with closing(AnthropicModel()) as model:
        start, *rest = model.events(model.whole(Say("Hello."), {"model": "m"}))
        untyped = {"type": "content_block_start", "index": 9, "content_block": {"text": ""}}
        model.script(streamed(*frames([start, untyped, *rest])))
        gateway = serve(upstreams={"up": {"base_url": model.base_url, "api": "anthropic"}})
        assert MessagesCaller(gateway, stream=True)().text == "Hello."
