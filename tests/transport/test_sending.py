"""Sending a request at most once, and reading its reply."""

import asyncio
import gzip
import socket
import tracemalloc

import pytest
from aiohttp import web

from gateway.transport.pool import Lost, NotSent
from gateway.transport.reply import TooLarge
from tests.harness.backend import Gate, streamed, until


async def test_a_request_goes_as_it_was_given(connect, api):
    api.on("*", {})
    await connect().get(f"{api.url}/a%2Fb/%2E%2E?c=%26&d[]=+", "POST", {"X-Name": "José 李"}, b"\xff")
    await connect().get(f"{api.url}/é a", "POST", {"User-Agent": "mine"})
    first, second = api.seen
    assert (first.path, first.body) == ("/a%2Fb/%2E%2E?c=%26&d[]=+", b"\xff")
    assert (first.headers["x-name"], first.headers["user-agent"]) == ("José 李", "toolway")
    assert (second.path, second.request.headers.getall("user-agent")) == ("/%C3%A9%20a", ["mine"])
    assert (second.headers["content-length"], second.headers.get("content-type")) == ("0", None)


async def test_a_url_stays_out_of_a_verbose_log(connect, api, caplog):
    caplog.set_level("DEBUG")
    await connect().get(f"{api.url}/?key=hidden")
    assert api.seen
    assert "hidden" not in caplog.text


async def test_a_large_body_goes_whole_and_with_its_length(connect, api):
    await connect().get(api.url, "POST", content=bytes(3 << 20))
    assert (api.seen[0].body, api.seen[0].headers["content-length"]) == (bytes(3 << 20), str(3 << 20))


@pytest.mark.parametrize("method", ["PUT", "DELETE", "POST", "GET"])
@pytest.mark.parametrize("reused", [False, True])
async def test_nothing_is_sent_twice_when_the_connection_drops(connect, api, method, reused):
    connection = connect()
    api.on("*", lambda seen: seen.drop() if seen.path == "/drop" else {})
    if reused:
        await connection.get(api.url, write=True)
    with pytest.raises(Lost):
        await connection.get(f"{api.url}/drop", method, write=True)
    assert [seen.path for seen in api.seen].count("/drop") == 1


async def test_a_refused_connection_is_not_sent(connect):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        with pytest.raises(NotSent, match="could not connect"):
            await connect().get(f"http://127.0.0.1:{closed_port.getsockname()[1]}")


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("{}/", {"a": "hidden\r\nb: c"}),
        ("{}/", {"a": "hidden\ud800"}),
        ("{}/", {"a: b": "hidden"}),
        ("{}/hidden\r\nb: c", {}),
        ("{}99999/hidden", {}),
        ("ftp://127.0.0.1/hidden", {}),
        ("http:///hidden", {}),
        ("http://user:hidden@127.0.0.1/", {}),
        ("http://[hidden/", {}),
    ],
)
async def test_what_http_cannot_carry_is_not_sent_and_not_quoted(connect, api, url, headers):
    with pytest.raises(NotSent) as raised:
        await connect().get(url.format(api.url), headers=headers)
    assert "hidden" not in str(raised.value)
    assert not api.seen


async def test_no_cookie_is_kept_and_no_redirect_followed(connect, api):
    headers = [("set-cookie", "session=alice"), ("location", "http://[broken"), ("link", "a"), ("link", "b" * 20_000)]
    api.on("*", web.Response(status=302, headers=headers))
    connection = connect()
    for _ in range(2):
        with await connection.send("GET", f"http://localhost:{api.port}", {}) as reply:
            assert (reply.status, reply.headers["Location"], reply.headers["link"][:4]) == (
                302,
                "http://[broken",
                "a, b",
            )
    assert ["cookie" in seen.headers for seen in api.seen] == [False, False]


async def test_a_reply_that_is_cut_off_is_lost(connect, api):
    api.on("*", streamed(b"half", None))
    with pytest.raises(Lost, match="during the reply"):
        await connect().get(api.url)


async def test_a_reply_that_is_not_http_is_lost(connect, api):
    api.on("*", lambda seen: seen.request.transport.write(b"nonsense\r\n\r\n"))
    with pytest.raises(Lost, match="not valid HTTP"):
        await connect().get(api.url)


async def test_a_compressed_reply_is_inflated_only_as_far_as_it_is_read(connect, api):
    api.on("GET /small", web.Response(body=gzip.compress(bytes(900_000)), headers={"content-encoding": "gzip"}))
    api.on("GET /huge", web.Response(body=gzip.compress(bytes(50 << 20)), headers={"content-encoding": "gzip"}))
    connection = connect()
    assert await connection.get(f"{api.url}/small") == (200, bytes(900_000))
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            await connection.get(f"{api.url}/huge")
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


async def test_an_unfinished_reply_drops_its_connection_and_a_finished_one_keeps_it(connect, api):
    api.on("*", lambda seen: seen.request.transport.get_extra_info("peername")[1])
    api.on("GET /endless", streamed(b"start", Gate()))
    connection = connect()
    assert await connection.get(api.url) == await connection.get(api.url)
    with await connection.send("GET", f"{api.url}/endless", {}) as reply:
        assert await reply.read() == b"start"
    await until(lambda: api.abandoned)


async def test_more_than_a_hundred_requests_can_be_open(connect, api):
    gate, connection = Gate(), connect()
    api.on("*", lambda _: gate.wait())
    waiting = asyncio.gather(*(connection.get(api.url) for _ in range(120)))
    await until(lambda: len(api.seen) == 120)
    gate.open()
    assert await waiting == [(200, b"null")] * 120
