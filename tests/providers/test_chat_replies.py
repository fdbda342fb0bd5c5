"""Text, reasoning, endings, usage and errors in chat completions."""

import json

import pytest

from gateway.core.errors import ApiError
from gateway.providers.failures import refusal
from gateway.wire.chat.output import new_envelope
from tests.harness.rounds import chunk, fragment, read, read_plain, sent_on

CALL = fragment("get", '{"q":', id="a", index=0)
HI = chunk({"content": "Hi"})


def usage(written, **more):
    return {"prompt_tokens": 10, "completion_tokens": written, **more}


@pytest.mark.parametrize(
    "delta", [{"content": "é"}, {"content": None, "reasoning_content": "hm"}, {"refusal": "No."}, {"novel": [1]}]
)
def test_a_chunk_is_passed_on_byte_for_byte(delta):
    payload = json.dumps(chunk(delta, choice={"logprobs": {"content": [1.50]}}, usage=None, obfuscation="x")).encode()
    assert [event.raw for event in read(payload)[1]] == [payload]


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": "), (",\n", " : ")])
@pytest.mark.parametrize("changes", [{}, {"id": ""}, {"id": None}, {"created": 12}, {"nested": {"id": "c1"}}])
def test_a_later_round_takes_the_id_time_and_model_of_the_first(separators, changes):
    envelope = new_envelope("asked")
    envelope.adopt("first", "big", 99)
    chunks = [chunk({"content": '"id":"c1" c1'}), chunk({"content": "c1"}) | changes, HI]
    _, events = read(*(json.dumps(each, separators=separators).encode() for each in chunks), envelope=envelope)
    assert sent_on(events) == [each | {"id": "first", "model": "big", "created": 99} for each in chunks]
    assert not any(b"\n" in event.raw for event in events)


def test_role_finish_and_usage_are_taken_out():
    response, events = read(
        chunk({"role": "assistant", "content": "", "refusal": None}),
        chunk({"role": "assistant", "content": "Hi"}, usage=usage(1)),
        chunk({"content": "Hi"}, "stop", usage=usage(2)),
    )
    assert sent_on(events) == [HI, HI]
    assert (response.text, response.usage) == ("HiHi", usage(2))


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": "), (" ,", " :")])
@pytest.mark.parametrize("text", ["Hi", '"role":"assistant",', "role"])
def test_a_repeated_role_is_cut_out_and_nothing_else(separators, text):
    role, content = {"role": "assistant"}, {"content": text}
    chunks = [chunk(role | content), chunk(content | role), {"echo": role | content} | chunk(role | content)]
    _, events = read(*(json.dumps(each, separators=separators).encode() for each in chunks))
    assert sent_on(events) == [chunk(content), chunk(content), chunk(content, echo=role | content)]


def test_a_whole_message_in_a_stream_counts_unless_it_repeats_the_deltas():
    whole = chunk({}, "stop", choice={"message": {"role": "assistant", "content": "Hi"}})
    for chunks in ([whole], [HI, whole]):
        response, events = read(*chunks)
        assert (response.text, sent_on(events)) == ("Hi", [HI])


@pytest.mark.parametrize("blank", ["", "null", False, 0, [], {}])
def test_a_blank_finish_reason_does_not_end_a_call(blank):
    start = chunk({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "get"}}]}, blank, usage=usage(1))
    response, _ = read(start, fragment("_more", "{}", index=0))
    assert [call.name for call in response.calls] == ["get_more"]


@pytest.mark.parametrize("blank", [False, [], {}])
def test_a_blank_content_of_any_type_becomes_an_empty_string(blank):
    response, events = read(chunk({"content": blank, "reasoning": "Hm"}), HI, chunk({"content": blank}, "stop"))
    assert (response.text, sent_on(events)) == ("Hi", [chunk({"content": "", "reasoning": "Hm"}), HI])


def test_other_choices_keep_their_own_role_and_finish():
    other = [
        chunk({"role": "assistant", "content": "B"}, choice={"index": 1}),
        chunk({}, "length", choice={"index": 1}),
    ]
    both = chunk({}, "stop")
    both["choices"] += other[1]["choices"]
    response, events = read(other[0], HI, both)
    assert sent_on(events) == [other[0], HI, other[1]]
    assert (response.text, response.finish) == ("Hi", "stop")


def test_unknown_fields_of_a_choice_reach_the_client_once():
    tokens = [chunk({"content": text}, choice={"token_ids": [n]}) for n, text in enumerate(["a", "", "b"])]
    response, events = read(*tokens[:2], chunk({"content": "b"}, "stop", choice={"token_ids": [2]}))
    assert (sent_on(events), response.choice_extra) == (tokens, {})
    assert read(HI, chunk({}, "stop", choice={"stop_reason": 7}))[0].choice_extra == {"stop_reason": 7}


def test_a_numeric_model_name_is_replaced_whole():
    assert [sent["model"] for sent in sent_on(read(HI | {"model": 1}, HI | {"model": 12})[1])] == ["asked"] * 2


def test_azures_filter_results_are_kept_but_not_their_blank_id():
    blank = {"id": "", "object": "", "created": 0, "model": ""}
    verdict = {"index": 0, "finish_reason": None, "content_filter_results": {"hate": "safe"}}
    response, events = read(blank | {"choices": [], "prompt_filter_results": [1]}, HI, blank | {"choices": [verdict]})
    assert sent_on(events) == [HI, chunk(choice=verdict)]
    assert response.completion_extra == {"prompt_filter_results": [1]}


def test_a_content_of_parts_keeps_thinking_apart_from_text():
    def thinking(text, **more):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}], **more}

    parts = [thinking("Let "), thinking("me see.", signature="s"), {"type": "text", "text": "Yes."}]
    response, events = read(chunk({"content": parts[:1]}), chunk({"content": parts[1:]}))
    assert [sent["choices"][0]["delta"] for sent in sent_on(events)] == [
        {"content": "", "reasoning_content": "Let "},
        {"content": "Yes.", "reasoning_content": "me see."},
    ]
    assert response == read_plain({"choices": [{"message": {"content": parts}}]})
    assert (response.text, list(response.provider_state.values())) == ("Yes.", [thinking("Let me see.", signature="s")])


def test_reasoning_details_merge_by_type_and_index():
    text, sealed = {"type": "reasoning.text", "index": 0, "format": "f"}, {"type": "reasoning.encrypted", "index": 0}
    details = [text | {"text": "a", "signature": ""}, text | {"text": "b"}, text | {"signature": "s"}]
    others = [text | {"text": "c", "index": 1}, sealed | {"data": "x"}, sealed | {"data": "y"}]
    response, _ = read(*(chunk({"reasoning_details": [detail]}) for detail in details + others))
    assert response.provider_state == {"reasoning_details": [text | {"text": "ab", "signature": "s"}, *others]}


def test_empty_reasoning_is_kept_to_be_sent_back():
    response, events = read(chunk({"role": "assistant", "reasoning_content": ""}), CALL)
    assert (response.provider_state, sent_on(events)) == ({"reasoning_content": ""}, [])


@pytest.mark.parametrize(
    ("reasons", "with_calls", "without"),
    [
        ([], "tool_calls", "stop"),
        (["stop"], "tool_calls", "stop"),
        (["", "", "tool_calls", "tool_calls"], "tool_calls", "stop"),
        (["eos"], "tool_calls", "stop"),
        (["length", "stop"], "length", "length"),
        (["tool_calls", "MAX_TOKENS"], "length", "length"),
        (["sensitive"], "content_filter", "content_filter"),
        (["content_filter: RECITATION"], "content_filter", "content_filter"),
    ],
)
def test_the_calls_decide_the_finish_unless_the_reply_was_cut(reasons, with_calls, without):
    endings = [chunk(finish=reason) for reason in reasons]
    response, _ = read(CALL, *endings)
    assert (response.finish, [call.arguments for call in response.calls]) == (with_calls, ['{"q":'])
    assert read(HI, *endings)[0].finish == without


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (chunk(usage=usage(2)) | {"choices": []}, usage(2)),
        (chunk({}, "stop", choice={"usage": usage(2)}), usage(2)),
        (chunk({}, "stop", x_groq={"usage": usage(2)}), usage(2)),
        (chunk(usage=usage(2, cached_tokens=4)), usage(2, cached_tokens=4, prompt_tokens_details={"cached_tokens": 4})),
        (chunk(usage=usage(None)), usage(1)),
        (chunk(usage=usage(-5)), usage(1)),
        (chunk(usage=usage(2, prompt_tokens_details="many")), usage(1)),
    ],
)
def test_the_last_valid_usage_counts(last, expected):
    assert read(HI | {"usage": usage(1)}, last)[0].usage == expected


@pytest.mark.parametrize(
    ("said", "status", "words"),
    [
        ({"error": {"message": "Slow down", "code": 429}}, 429, "Slow down"),
        ({"error": "Out of memory"}, 502, "Out of memory"),
        ([{"error": {"message": "Bad", "code": 400, "status": "INVALID_ARGUMENT"}}], 400, "Bad"),
        ({"object": "error", "message": "Too long", "code": 400}, 400, "Too long"),
        (chunk({}, "error", error={"message": "Gone", "code": "server_error"}), 502, "Gone"),
        (chunk({}, "error", choice={"error": {"message": "Gone"}}), 502, "Gone"),
        (chunk({}, "network_error"), 502, "network_error"),
        (chunk({}, "insufficient_system_resource"), 502, "insufficient_system_resource"),
        (chunk({}, x_groq={"error": "over_capacity"}), 502, "over_capacity"),
    ],
)
def test_an_error_inside_a_200_is_an_error(said, status, words):
    for reading in (lambda: read(CALL, said), lambda: read_plain(said)):
        with pytest.raises(ApiError, match=words) as caught:
            reading()
        assert caught.value.status == status


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"error":{"message":"No.","type":"x","param":"n","code":null}}', "No."),
        (b'[{"error":{"code":400,"message":"No."}}]', "No."),
        (b'{"code":"Client specified an invalid argument","error":"No."}', "No."),
        (b'{"object":"error","message":{"detail":[{"msg":"No."}]}}', '{"detail":[{"msg":"No."}]}'),
        (b'{"detail":"No."}', "No."),
        (b'{"error":{"message":"Provider returned error","metadata":{"raw":"No."}}}', "Provider returned error: No."),
        (b"No.\xff\n", "No.\ufffd"),
        (b"", "No reason was given."),
    ],
)
def test_errors_of_every_shape_become_one(body, message):
    error = refusal(400, body)
    assert (error.status, error.message) == (400, message)


def test_a_plain_reply_loses_nothing():
    message = {"role": "assistant", "content": "A", "refusal": None, "annotations": []}
    choices = [{"index": 0, "message": message, "finish_reason": "stop", "logprobs": {"content": []}}, {"index": 1}]
    response = read_plain({"id": "c", "choices": choices, "usage": usage(1), "service_tier": "flex"})
    assert response.message_extra == {"refusal": None, "annotations": []}
    assert (response.choice_extra, response.completion_extra) == (
        {"logprobs": {"content": []}},
        {"service_tier": "flex"},
    )
    assert (response.other_choices, response.usage) == ([{"index": 1}], usage(1))
