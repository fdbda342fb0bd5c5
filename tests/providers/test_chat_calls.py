"""The many ways in which servers stream calls."""

import json
import re
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.errors import ApiError
from gateway.core.events import ToolCallDelta, ToolCallReady, ToolCallStarted
from gateway.core.messages import ToolCall
from gateway.core.reading import BAD_JSON
from tests.harness.rounds import chunk, read, read_plain, sent_on
from tests.harness.rounds import fragment as f

ONE, TWO = '{"q":1}', '{"q":2}'
A, B = ("a", "get", ONE), ("b", "get", TWO)

QUIRKS = {
    "no index, by id": ([f("get", '{"q"', id="a"), f("get", TWO, id="b"), f(None, ":1}", id="a")], [A, B]),
    "no index, the open call": ([f("get", '{"q"', id="a"), f(None, ":1}"), f("get", TWO, id="b")], [A, B]),
    "all index 0": ([f("get", ONE, id="a", index=0), f("get", "", id="b", index=0), f(None, TWO, index=0)], [A, B]),
    "first index 1": ([f("get", "", id="a", index=1), f(None, ONE, index=1), f("get", TWO, id="b", index=7)], [A, B]),
    "interleaved": (
        [f("get", id="a", index=0), f("get", id="b", index=1), f(None, TWO, index=1), f(None, ONE, index=0)],
        [A, B],
    ),
    "later blanks": (
        [f("get", '{"q"', id="a", index=0), f(None, ":1", id="", index=0), f("", "}", id=None, index=0)],
        [A],
    ),
    "name repeated": (
        [f("get", "", id="a", index=0), f("get", '{"q"', index=0), f("get", ":1}", id="a", index=0)],
        [A],
    ),
    "name in pieces": ([f("g", id="a", index=0), f("et", index=0), f(None, ONE, index=0)], [A]),
    "name after arguments": ([f(None, '{"q"', id="a", index=0), f("get", ":1}", index=0)], [A]),
    "a new id each time": (
        [f("get", '{"q"', id="a", index=0), f("get", ":1", id="x", index=0), f(None, "}", id="y", index=0)],
        [A],
    ),
    "arguments an object": ([f("get", {"q": 1}, id="a", index=0)], [A]),
    "no arguments": ([f("get", "", id="a", index=0)], [("a", "get", "")]),
    "cumulative": ([f("get", '{"q"', id="a", index=0), f(None, '{"q":1', index=0), f(None, ONE, index=0)], [A]),
    "whole again at the end": (
        [f("get", '{"q"', id="a", index=0), f(None, ":1}", index=0), f("get", ONE, index=0)],
        [A],
    ),
    "only looks cumulative": (
        [f("get", '{"q":', id="a", index=0), f(None, '{"q":1}}', index=0)],
        [("a", "get", '{"q":{"q":1}}')],
    ),
    "two objects stay broken": ([f("get", ONE, id="a", index=0), f(None, TWO, index=0)], [("a", "get", ONE + TWO)]),
    "cut off stays broken": (
        [f("get", '{"x":', id="a", index=0), f(None, ONE, index=0)],
        [("a", "get", '{"x":' + ONE)],
    ),
    "a placeholder first": ([f("get", "{}", id="a", index=0), f(None, '{"q"', index=0), f(None, ":1}")], [A]),
    "a placeholder alone": ([f("get", "{}", id="a", index=0), f("get", TWO, id="b")], [("a", "get", "{}"), B]),
    "an empty fragment is no call": ([f(index=0), f("get", ONE, id="a", index=1)], [A]),
}


@pytest.mark.parametrize(("chunks", "expected"), QUIRKS.values(), ids=QUIRKS)
def test_fragments_add_up_to_the_calls_that_were_meant(chunks, expected):
    response, events = read(*chunks, chunk(finish="tool_calls"))
    assert [(call.id, call.name, call.arguments) for call in response.calls] == expected
    assert list(map(tuple, rebuilt(events))) == expected


@pytest.mark.parametrize(
    "fields",
    [({"id": ""}, {"id": ""}), ({"index": 0}, {"index": 0}), ({"id": "a", "index": 0}, {"id": "a", "index": 1})],
)
def test_calls_with_blank_or_equal_ids_get_ids_that_any_provider_takes(fields):
    response, _ = read(f("get", ONE, **fields[0]), f("get", TWO, **fields[1]))
    first, second = response.calls
    assert (first.arguments, second.arguments) == (ONE, TWO)
    assert first.id
    assert first.id != second.id
    assert re.fullmatch("[A-Za-z0-9]{9}", second.id)


def test_a_custom_call_keeps_its_input():
    response, _ = read(
        chunk({"tool_calls": [{"index": 0, "id": "a", "type": "custom", "custom": {"name": "sql", "input": "ha"}}]}),
        chunk({"tool_calls": [{"index": 0, "custom": {"input": "ha"}}]}),
    )
    assert response.calls == [ToolCall("a", "sql", "haha", custom=True)]


def test_unknown_fields_of_a_call_are_kept_whenever_they_come():
    signed = {"google": {"thought_signature": "sig"}}
    response, _ = read(f("get", ONE, id="a", index=0), f(index=0, extra_content=signed))
    assert response.calls[0].extra == {"extra_content": signed}


@pytest.mark.parametrize("rest", [":1}", ONE], ids=["a piece", "the running total"])
def test_a_call_is_whole_and_ready_when_the_model_goes_on_to_the_next(rest):
    _, events = read(f("get", '{"q"', id="a", index=0), f(None, rest, index=0), f("get", TWO, id="b", index=1))
    assert events == [
        ToolCallStarted(0, ToolCall("a", "get", '{"q"')),
        ToolCallDelta(0, ":1}"),
        ToolCallReady(0, ToolCall(*A)),
        ToolCallStarted(1, ToolCall(*B)),
    ]


def test_text_in_a_calls_chunk_is_passed_on_without_the_call():
    response, events = read(chunk({"content": "Wait.", **f("get", ONE, id="a")["choices"][0]["delta"]}, "stop"))
    assert sent_on(events) == [chunk({"content": "Wait."})]
    assert (response.text, response.calls, response.finish) == ("Wait.", [ToolCall(*A)], "tool_calls")


def test_each_entry_of_a_plain_reply_is_one_call():
    entry = {"id": "a", "index": 0, "function": {"name": "get", "arguments": {"q": 1}}}
    response = read_plain({"choices": [{"message": {"tool_calls": [entry, entry]}, "finish_reason": "stop"}]})
    assert [call.arguments for call in response.calls] == [ONE, ONE]
    assert len({call.id for call in response.calls}) == 2


def rebuilt(events):
    calls = []
    for event in events:
        if isinstance(event, ToolCallStarted):
            assert event.position == len(calls)
            calls.append([event.call.id, event.call.name, event.call.arguments])
        elif isinstance(event, ToolCallDelta):
            calls[event.position][2] += event.arguments
    return calls


@st.composite
def pieces(draw, text):
    edges = [0, *sorted(draw(st.sets(st.integers(0, len(text)), max_size=5))), len(text)]
    return [text[edges[at] : edges[at + 1]] for at in range(len(edges) - 1)]


ARGUMENTS = st.dictionaries(st.text(max_size=3), st.text('{}"\\é ') | st.just({"a": {}}), max_size=3).map(json.dumps)


@settings(max_examples=200)
@given(
    st.data(),
    st.text(),
    st.text(min_size=1),
    st.lists(st.tuples(st.sampled_from(["get", "put"]), ARGUMENTS), max_size=4),
)
def test_a_folded_stream_equals_the_plain_reply_in_every_dialect(data, text, thought, made):
    index_of = data.draw(st.sampled_from([lambda n: n, lambda n: n + 1, lambda n: 0, lambda n: None]))
    repeats_name, repeats_id = data.draw(st.booleans()), data.draw(st.booleans())
    totals = data.draw(st.sampled_from([list, accumulate]))
    role = data.draw(st.sampled_from([{}, {"role": "assistant"}]))
    chunks = [chunk({**role, "reasoning_content": piece}) for piece in data.draw(pieces(thought))]
    chunks += [chunk({**role, "content": piece}) for piece in data.draw(pieces(text))]
    for n, (name, arguments) in enumerate(made):
        for at, piece in enumerate(totals(data.draw(pieces(arguments)))):
            id = f"id{n}" if repeats_id or not at else ""
            chunks.append(f(name if repeats_name or not at else None, piece, id=id, index=index_of(n)))
    response, events = read(*chunks, chunk(finish="stop"))

    calls = [{"id": f"id{n}", "function": {"name": name, "arguments": text}} for n, (name, text) in enumerate(made)]
    message = {"role": "assistant", "content": text or None, "reasoning_content": thought, "tool_calls": calls}
    assert response == read_plain({"choices": [{"message": message, "finish_reason": "stop"}]})
    assert "".join(sent["choices"][0]["delta"].get("content", "") for sent in sent_on(events)) == text
    assert rebuilt(events) == [[call.id, call.name, call.arguments] for call in response.calls]


JUNK = st.recursive(
    st.sampled_from([None, True, 0, 1, -1.5, "", "a", "{", "{}", "stop", "thinking"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "text", "thinking", "index", "message", "usage"]), inner, max_size=2)
    ),
    max_leaves=4,
)


def with_junk(**fields):
    """An object with some of these fields, each mostly as given and sometimes junk."""
    mostly = {
        name: st.one_of(*[value.map(lambda same: same) for _ in range(6)], JUNK) for name, value in fields.items()
    }
    return st.fixed_dictionaries({}, optional=mostly)


WORD = st.sampled_from(["", "a", "b", "{", "}", "{}"])
FRAGMENT = with_junk(
    index=st.integers(0, 2), id=WORD, function=with_junk(name=WORD, arguments=WORD), extra_content=JUNK
)
MESSAGE = with_junk(
    role=WORD, content=WORD, tool_calls=st.lists(FRAGMENT, max_size=3), reasoning_details=JUNK, thinking_part=JUNK
)
CHOICE = with_junk(index=st.integers(0, 1), delta=MESSAGE, message=MESSAGE, finish_reason=WORD, logprobs=JUNK)
CHUNK = with_junk(id=WORD, created=st.integers(0, 2), choices=st.lists(CHOICE, min_size=1, max_size=2), usage=JUNK)


@given(st.lists(CHUNK | JUNK, min_size=1, max_size=4))
def test_nonsense_gives_an_error_or_a_sound_response(chunks):
    for reading in (lambda: read(*chunks), lambda: (read_plain(chunks[0]), None)):
        try:
            response, events = reading()
        except (ApiError, *BAD_JSON):
            continue
        assert all(isinstance(call.id, str) and isinstance(call.arguments, str) for call in response.calls)
        assert len({call.id for call in response.calls}) == len(response.calls)
        if events is not None:
            assert [call[:2] for call in rebuilt(events)] == [[call.id, call.name] for call in response.calls]
            assert len({sent["id"] for sent in sent_on(events)}) <= 1


def test_an_empty_call_with_no_name_is_no_call():
    response, _ = read(chunk({"content": "Hello."}), f(None, "{}", index=0, id="x"), chunk({}, "stop"))
    assert (response.text, response.calls, response.finish) == ("Hello.", [], "stop")
