"""What the adapters make of a reply, however it is cut up."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import ApiError
from gateway.core.events import Delta, ToolCallDelta, ToolCallStarted
from gateway.core.messages import Round, ToolCall, ToolResult
from gateway.wire.chat.output import write_output
from tests.adapters.helpers import both
from tests.harness.adapters import HI, adapter, prompt, read_stream, read_whole
from tests.harness.apis import frames
from tests.harness.model import Say, call
from tests.harness.sdk_types import checked_reply, request_faults

REQUEST = {"model": "m", "messages": [], "include": ["reasoning.encrypted_content"]}
texts = st.text(st.sampled_from('ab "\\\n\r\u2028é😀'), max_size=12)
arguments = st.dictionaries(texts, texts | st.integers(0, 9), max_size=2)
says = st.builds(
    Say,
    text=st.none() | texts,
    calls=st.lists(arguments.map(lambda given: call("lookup", given)), max_size=3),
    reasoning=st.none() | texts,
)


def deltas(events, field):
    said = [write_output(event) | {"content": event.text} for event in events if isinstance(event, Delta)]
    return [delta[field] for delta in said if field in delta]


def replayed(api, response):
    """The next request, and the items or blocks in it that stand for this response."""
    results = [ToolResult("ok", "x")] * len(response.calls)
    body = json.loads(adapter(api).request(prompt(HI, Round(response, results)), "m"))
    if api == "responses":
        return body, body["input"][1 : len(body["input"]) - len(results)]
    return body, body["messages"][1]["content"]


@both
@given(says, st.lists(st.integers(1, 300), min_size=1, max_size=8))
def test_a_stream_cut_anywhere_gives_the_response_of_the_plain_reply(api, scripted, say, sizes):
    whole = scripted[api].whole(say, REQUEST)
    data = b"".join(frames(scripted[api].events(whole)))
    cuts = itertools.takewhile(lambda at: at < len(data), itertools.accumulate(itertools.cycle(sizes)))
    events, response = read_stream(api, [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])])

    assert response == read_whole(api, whole)
    assert (response.text or "") == (say.text or "") == "".join(deltas(events, "content"))
    assert "".join(event.text for event in events if isinstance(event, Delta)) == (say.text or "")
    assert "".join(deltas(events, "reasoning_content")) == (say.reasoning or "")
    assert response.finish == ("tool_calls" if say.calls else "stop")
    relayed = {event.position: event.call.arguments for event in events if isinstance(event, ToolCallStarted)}
    for event in events:
        if isinstance(event, ToolCallDelta):
            relayed[event.position] += event.arguments
    assert list(relayed.values()) == [made.arguments for made in response.calls]
    assert [(made.id, json.loads(made.arguments)) for made in response.calls] == [
        (made["id"], json.loads(made["function"]["arguments"])) for made in say.calls
    ]


@both
def test_only_a_client_of_the_same_api_gets_the_events_as_they_came(api, scripted):
    sent = frames(scripted[api].events(scripted[api].whole(Say("Hello", reasoning="Hm"), REQUEST)))
    own, other = ([event.raw for event in read_stream(api, sent, client)[0]] for client in (api, "chat"))
    events = [json.loads(frame.partition(b"data: ")[2]) for frame in sent]
    if api == "responses":  # whose client gets text and the response object anew, and items with other indexes
        events = [event for event in events if not event.keys() & {"delta", "response"}]
        events = [{"type": e["type"], "item": e["item"]} if e["type"].endswith("item.done") else e for e in events]
    assert [json.loads(raw) for raw in own if raw] == events
    assert not any(other)


@both
def test_a_stream_that_stops_early_is_never_whole(api, scripted):
    model = scripted[api]
    sent = frames(model.events(model.whole(Say("Hello", [call("refund", id=1)], reasoning="Hm"), REQUEST)))
    for count in range(len(sent) - model.closing_events + 1):
        assert read_stream(api, [*sent[:count], b"data: [DONE]\n\n"])[1] is None


@both
def test_reasoning_that_the_token_limit_cut_off_is_not_sent_back(api, scripted):
    response = read_whole(api, scripted[api].whole(Say(reasoning="Hm", finish="length"), REQUEST))
    assert (response.finish, response.provider_state) == ("length", {})


@pytest.mark.parametrize(
    ("api", "event", "status"),
    [
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Oh no"}}, 503),
        ("anthropic", {"type": "error", "error": {"type": "invalid_request_error", "message": "Oh no"}}, 400),
        ("anthropic", {"error": {"code": 500, "message": "Oh no"}}, 500),
        ("responses", {"type": "error", "code": "rate_limit_exceeded", "message": "Oh no"}, 429),
        ("responses", {"type": "error", "error": {"code": "context_length_exceeded", "message": "Oh no"}}, 400),
        *(
            (
                "responses",
                {"type": "response.failed", "response": {"error": {"code": code, "message": "Oh no"}}},
                status,
            )
            for code, status in [("server_error", 502), ("invalid_image", 400), ("bio_policy", 400)]
        ),
    ],
)
def test_an_error_in_a_stream_gets_the_status_of_its_kind(api, event, status):
    with pytest.raises(ApiError, match="Oh no") as raised:
        read_stream(api, [f"data: {json.dumps(event)}\n\n".encode()])
    assert raised.value.status == status


@both
@pytest.mark.parametrize("body", [{}, {"choices": []}, {"error": {"message": "Oh no"}}])
def test_a_plain_reply_of_another_kind_is_an_error(api, body):
    with pytest.raises(ApiError) as raised:
        read_whole(api, body)
    assert raised.value.status == 502


@pytest.mark.parametrize(
    ("reason", "finish"),
    [("stop_sequence", "stop"), ("model_context_window_exceeded", "length"), ("pause_turn", "length")],
)
def test_anthropics_other_stop_reasons_become_stop_or_length(scripted, reason, finish):
    assert read_whole("anthropic", scripted["anthropic"].whole(Say("Hi", finish=reason), REQUEST)).finish == finish


def test_calls_that_broke_their_strict_schema_are_not_run(scripted):
    whole = scripted["anthropic"].whole(Say(calls=[call("refund")], finish="schema_enforcement_failed"), REQUEST)
    with pytest.raises(ApiError, match="schema"):
        read_whole("anthropic", whole)


def test_anthropic_blocks_come_back_whole_and_in_order(scripted):
    model = scripted["anthropic"]
    citation = {"type": "web_search_result_location", "url": "https://example.com", "title": "Ex"}
    citation |= {"cited_text": "x", "encrypted_index": "i"}
    content = [
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": "Looking. "},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
        {"type": "text", "text": "Found.", "citations": [citation]},
        {"type": "thinking", "thinking": "", "signature": "signed"},
        {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {"id": 1}},
    ]
    whole = checked_reply(model.whole(Say(), REQUEST) | {"content": content}, model.reply_type)
    response = read_whole("anthropic", whole)
    body, blocks = replayed("anthropic", response)
    assert blocks == content and not request_faults(body, model.request_type)
    cited = write_output(response)["annotations"][0]["url_citation"]
    assert response.text[cited["start_index"] : cited["end_index"]] == "Found."

    starts = [block | {"input": {}} if "input" in block else block for block in content]
    starts[4] = {"type": "text", "text": ""}
    grown = [(2, {"partial_json": '{"query": "x"}'}), (4, {"citation": citation}), (4, {"text": "Found."})]
    events = [{"type": "content_block_start", "index": at, "content_block": block} for at, block in enumerate(starts)]
    grown.append((6, {"partial_json": '{"id": 1}'}))
    events += [{"type": "content_block_delta", "index": at, "delta": delta} for at, delta in grown]
    _, response = read_stream("anthropic", frames([*events, {"type": "ping"}, {"type": "message_stop"}]))
    assert replayed("anthropic", response)[1] == content


def test_responses_items_come_back_whole_and_in_order(scripted):
    model = scripted["responses"]

    def message(id, text, phase, *annotations):
        content = [{"type": "output_text", "text": text, "annotations": list(annotations)}]
        head = {"type": "message", "id": id, "role": "assistant", "status": "completed"}
        return head | {"phase": phase, "content": content}

    note = {"type": "url_citation", "url": "https://example.com", "title": "Ex", "start_index": 3, "end_index": 8}
    summary = [{"type": "summary_text", "text": text} for text in ("One", "Two")]
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "opaque"},
        message("msg_1", "Looking.", "commentary"),
        {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "lookup", "arguments": "{}"},
        message("msg_2", "It rains.", "final_answer", note),
    ]
    whole = checked_reply(model.whole(Say(), REQUEST) | {"output": output}, model.reply_type)
    events, response = read_stream("responses", frames(model.events(whole)))
    assert response == read_whole("responses", whole)
    body, items = replayed("responses", response)
    assert items == output and not request_faults(body, model.request_type)
    assert (response.text, response.reasoning) == ("Looking.\n\nIt rains.", "One\n\nTwo")
    [[annotation]] = deltas(events, "annotations")
    assert response.text[annotation["url_citation"]["start_index"] : annotation["url_citation"]["end_index"]] == "rains"


def test_reasoning_with_nothing_to_restore_it_from_is_not_sent_back(scripted):
    whole = scripted["responses"].whole(Say(calls=[call("lookup")], reasoning="Hm"), {"model": "m"})
    [item] = replayed("responses", read_whole("responses", whole))[1]
    assert item["type"] == "function_call" and "id" not in item


def test_a_refusal_is_kept_apart_from_text(scripted):
    whole = scripted["anthropic"].whole(Say(finish="content_filter"), REQUEST)
    response = read_whole("anthropic", whole | {"stop_details": {"type": "refusal", "explanation": "No."}})
    assert (response.finish, write_output(response)) == ("content_filter", {"refusal": "No."})

    item = {"type": "message", "id": "msg_1", "content": [{"type": "refusal", "refusal": "No."}]}
    assert read_whole("responses", {"output": [item]}).refusal == "No."
    stream = [
        {"type": "response.refusal.delta", "output_index": 0, "delta": "No."},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"output": [item]}},
    ]
    events, response = read_stream("responses", frames(stream))
    assert deltas(events, "refusal") == ["No."] and response.text is None


@pytest.mark.parametrize("items_end", [True, False])
def test_responses_with_no_output_index_as_llama_cpp_streams_them(items_end):
    message = {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Hm."}]}
    made = [{"type": "function_call", "call_id": f"fc_{n}", "name": "f", "arguments": f'{{"n":{n}}}'} for n in (1, 2)]
    stream = [{"type": "response.output_text.delta", "item_id": "msg_1", "delta": "Hm."}]
    for item in made:
        stream.append({"type": "response.output_item.added", "item": item | {"arguments": ""}})
        delta = {"item_id": item["call_id"], "delta": item["arguments"][:3]}
        stream.append({"type": "response.function_call_arguments.delta", **delta})
    stream += [{"type": "response.output_item.done", "item": item} for item in [message, *made] if items_end]
    stream.append({"type": "response.completed", "response": {"output": [message, *made]}})
    _, response = read_stream("responses", frames(stream))
    assert (response.text, response.calls) == (
        "Hm.",
        [ToolCall("fc_1", "f", '{"n":1}'), ToolCall("fc_2", "f", '{"n":2}')],
    )


def test_a_server_that_never_says_incomplete_is_judged_by_its_token_count(scripted):
    whole = scripted["responses"].whole(Say("Five tokens"), REQUEST)
    assert read_whole("responses", whole, max_tokens=5).finish == "stop"
    del whole["incomplete_details"]
    assert [read_whole("responses", whole, max_tokens=limit).finish for limit in (5, 6)] == ["length", "stop"]


def test_overlapping_blocks_with_no_input_as_llama_cpp_streams_them():
    stream = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "id": "a", "name": "f"}},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": '{"n":1}'}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hm."}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]
    _, response = read_stream("anthropic", frames(stream))
    assert (response.text, response.calls, response.usage) == ("Hm.", [ToolCall("a", "f", '{"n":1}')], None)


def test_the_tier_speed_and_cache_writes_are_kept_for_pricing():
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": 7}}
    start = {"type": "message_start", "message": {"usage": usage | {"speed": "fast", "service_tier": "standard"}}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}}
    _, response = read_stream("anthropic", frames([start, end]))
    assert (response.usage["speed"], response.service_tier) == ("fast", "default")
    assert response.usage["prompt_tokens_details"]["cache_write_1h_tokens"] == 7
    assert read_whole("responses", {"output": [], "service_tier": "flex"}).service_tier == "flex"
