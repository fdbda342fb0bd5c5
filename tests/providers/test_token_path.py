"""The fast path for tokens gives what a full parse gives, waits for a slow client, and leaks nothing."""

import asyncio
import gc
import json
import socket
from unittest import mock
from weakref import ref

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.api.chat.encoder import ChatEncoder
from gateway.core.events import Delta, Envelope
from gateway.core.reading import BAD_JSON
from gateway.providers.chat.pattern import pattern_of
from tests.harness.backend import eventually
from tests.harness.gateway import QUESTION, service, tool
from tests.harness.model import call, calling, event
from tests.harness.rounds import DONE, chunk, read

RAW_TEXTS = st.lists(
    st.sampled_from([b"a", b" b", "é".encode(), rb"\n", rb"\"", b'"', b"\\", b"\t", b"\xff", b'","x":"', b"content"]),
    max_size=3,
).map(b"".join)
FORMS = [
    chunk({"content": "@"}),
    chunk({"content": "@"}, obfuscation="#"),
    chunk({"content": "@"}, id="other", created=2),
    chunk({"content": "@"}, "stop"),
    chunk({"content": "@"}, choice={"index": 1}),
    chunk({"content": "@"}, choice={"logprobs": {"content": [{"token": "@"}]}}),
    chunk({"content": "@"}, usage={"prompt_tokens": 1, "completion_tokens": 2}),
    chunk({"content": "@", "role": "assistant"}),
    chunk({"reasoning_content": "@"}),
    chunk({"content": "", "reasoning": "@", "role": "assistant"}, obfuscation="#"),
    chunk({"content": "@", "reasoning_content": None, "tool_calls": None}),
    {"note": {"content": "@"}} | chunk({"content": "same"}),
]
PAYLOADS = st.builds(
    lambda form, spaced, texts: [
        json.dumps(form, separators=None if spaced else ",:").encode().replace(b"@", text).replace(b"#", padding)
        for text, padding in texts
    ],
    st.sampled_from(FORMS),
    st.booleans(),
    st.lists(st.tuples(st.just(b"word") | RAW_TEXTS, st.just(b"x1") | RAW_TEXTS), min_size=1, max_size=4),
)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(PAYLOADS, min_size=1, max_size=3), st.sampled_from(["chat", "anthropic"]), st.sampled_from(["", "r1"]))
def test_text_found_by_its_pattern_is_what_a_parse_finds(runs, api, earlier_id):
    def result():
        envelope = Envelope("asked", api)
        if earlier_id:
            envelope.adopt(earlier_id, "m", 7)
        try:
            return read(*(payload for run in runs for payload in run), envelope=envelope)
        except BAD_JSON:
            return "malformed"

    with mock.patch("gateway.providers.chat.stream.pattern_of", return_value=None):
        parsed = result()
    assert result() == parsed


def test_a_pattern_allows_for_openais_padding():
    first, second = (json.dumps(chunk({"content": text}, obfuscation=text * 2)).encode() for text in ("a", "bc"))
    assert pattern_of({"content": "a"}, first, first).read(second) == Delta("bc", second)


def test_a_client_that_stops_reading_stops_the_model_and_then_misses_nothing(serve, model):
    words, sent, stalled = [f"{number:08}" * 1000 for number in range(5000)], [], []

    async def flood(seen):
        reply = web.StreamResponse()
        await reply.prepare(seen.request)
        for word in words:
            writing = asyncio.ensure_future(reply.write(event(chunk({"content": word}))))
            if not (await asyncio.wait([writing], timeout=0.5))[0]:
                stalled.append(len(sent))
            sent.append(await writing)
        await reply.write(event(chunk({}, "stop")) + DONE)
        return reply

    model.on("POST /v1/chat/completions", flood)
    request = {"model": "m", "messages": QUESTION, "stream": True}
    with serve().http.stream("POST", "/v1/chat/completions", json=request) as reply:
        reply.extensions["network_stream"].get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18
        )
        eventually(lambda: stalled)
        chunks = [json.loads(line[6:]) for line in reply.read().splitlines() if line.startswith(b"data: {")]
    assert [text for each in chunks if (text := each["choices"][0]["delta"].get("content"))] == words


@pytest.mark.parametrize("stream", [False, True])
def test_an_answered_request_is_freed_with_no_collection(serve, model, api, monkeypatch, stream):
    answers, make = [], ChatEncoder.__init__
    monkeypatch.setattr(ChatEncoder, "__init__", lambda made, *given: make(made, *given) or answers.append(ref(made)))
    api.on("*", "pong")
    gateway = serve(service(api, {"ping": tool("GET /ping")}), limits={"tokens": "1M/min"})
    model.script(calling(call("ping")))
    gc.disable()
    try:
        for _ in range(5):
            gateway.ask(stream=stream)
        eventually(lambda: sum(made() is not None for made in answers) <= 1)
    finally:
        gc.enable()
    assert len(answers) == 5
