"""The parser of server-sent events."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gateway.core.sse import EventTooLarge, SseParser


def parse(*reads, limit=1000):
    parser = SseParser(limit)
    return [payload for data in reads for payload in parser.feed(data)] + parser.close()


def byte_by_byte(stream):
    return [bytes([byte]) for byte in stream]


@pytest.mark.parametrize(
    ("stream", "payloads"),
    [
        (b"data: a\n\ndata: b\n\n", [b"a", b"b"]),
        (b"data: a\r\n\r\ndata: b\r\rdata: c\n\r\n", [b"a", b"b", b"c"]),
        (b"data:a\n\ndata:  b\n\n", [b"a", b" b"]),
        (b"data: a\ndata\ndata: b\n\n", [b"a\n\nb"]),
        (b": processing\n\n\n\n\nevent: x\nid: 1\nretry: 5\ndata: a\n: note\n\n", [b"a"]),
        (b"\xef\xbb\xbfdata: a\n\n", [b"a"]),
        ("data: é\u2028\x85\n\n".encode(), ["é\u2028\x85".encode()]),
        (b"database: a\n\ndata : b\n\ndata:\n\n", []),
        (b"data: a\n\ndata: [DONE]", [b"a", b"[DONE]"]),
        (b"data: [DONE]\r", [b"[DONE]"]),
    ],
)
def test_events_are_framed_alike_whole_and_byte_by_byte(stream, payloads):
    assert parse(stream) == parse(*byte_by_byte(stream)) == payloads


def by_the_standard(stream):
    payloads, lines = [], []
    for line in [*re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf")), b""]:
        name, _, value = line.partition(b":")
        if not line:
            payloads.append(b"\n".join(lines))
            lines = []
        elif name == b"data":
            lines.append(value.removeprefix(b" "))
    return [payload for payload in payloads if payload]


WORDS = [b"data: ", b"data", b":", b" ", b"\n", b"\n\n", b"\r", b"\r\n", b"x", b"event", b"\xef\xbb\xbf", b"\xff"]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(WORDS), max_size=30).map(b"".join), st.lists(st.integers(0, 80)))
@example(b"data: x\r\n\r\ndata: x\r\n", [8, 8, 9, 10])
def test_any_bytes_in_any_split_read_as_the_standard_says(stream, cuts):
    edges = [0, *sorted(cuts), None]
    reads = [stream[edges[at] : edges[at + 1]] for at in range(len(edges) - 1)]
    assert parse(*reads) == by_the_standard(stream)


@pytest.mark.parametrize("split", [lambda stream: [stream], byte_by_byte])
def test_the_limit_is_on_one_event_however_it_arrives(split):
    assert parse(*split(b"data: 1234\n\n" * 5), limit=10) == [b"1234"] * 5
    for stream in (b"data: 12345\n\n", b"data: 1\n" * 5, b"x" * 12):
        with pytest.raises(EventTooLarge):
            parse(*split(stream), limit=10)
