"""Whether a call is ok, failed or unknown, by how its API answered."""

import asyncio

import pytest

from gateway.execution.attempts import send_with_retries
from gateway.tools.results import MAX_PARSED
from tests.harness.backend import Gate, streamed, until
from tests.harness.tools import attempt, prepare, result_of
from tests.tools.helpers import body


@pytest.mark.parametrize(
    ("status", "read", "write", "temporary"),
    [
        (201, "ok", "ok", False),
        (302, "failed", "unknown", False),
        (303, "failed", "ok", False),
        (307, "failed", "failed", False),
        (400, "failed", "failed", False),
        (408, "failed", "unknown", True),
        (409, "failed", "failed", False),
        (429, "failed", "failed", True),
        (500, "failed", "unknown", False),
        (503, "failed", "unknown", True),
    ],
)
async def test_the_http_status_decides_the_result_and_whether_to_retry(api, make, status, read, write, temporary):
    api.on("*", body(b'{"error": "the reason"}', status=status))
    for request, expected in (("GET /x", read), ("POST /x", write)):
        tried = await attempt(make(request))
        assert tried.result.status == expected
        assert tried.retry_after == (0 if temporary or expected == "unknown" else None)
        assert "the reason" in tried.result.text
        assert (f"HTTP {status}" in tried.result.text) == (status >= 300)
    assert len(api.seen) == 2


async def test_the_apis_retry_after_is_passed_on(api, make):
    api.on("*", body(b"", status=429, **{"retry-after": "7"}))
    assert (await attempt(make("GET /x"))).retry_after == 7


@pytest.mark.parametrize(("method", "status"), [("GET", "failed"), ("PUT", "unknown"), ("DELETE", "unknown")])
async def test_a_lost_or_slow_reply_fails_a_read_and_leaves_a_write_unknown(api, make, skip_time, method, status):
    api.on("*", lambda seen: seen.drop() or {})
    tried = await attempt(make(f"{method} /x"))
    assert (tried.result.status, tried.retry_after) == (status, 0)
    assert len(api.seen) == 1
    api.on("*", lambda _: Gate().wait())
    slow = asyncio.create_task(attempt(make(f"{method} /x"), timeout=600))
    await until(lambda: len(api.seen) == 2)
    skip_time(600)
    tried = await slow
    assert tried.result.status == status
    assert "timed out" in tried.result.text


async def test_a_write_that_never_left_has_failed(api, make):
    tool = make("POST /x")
    api.close()
    tried = await attempt(tool)
    assert (tried.result.status, tried.retry_after) == ("failed", 0)


@pytest.mark.parametrize(
    "reply",
    [
        streamed(b'{"a":', None, content_type="application/json"),
        body(b'{"a": "hidden"'),
        body(b'{"a": "hidden"}'),
        lambda _: body(b" " * (MAX_PARSED + 1)),
    ],
    ids=["cut", "broken", "other shape", "too large"],
)
async def test_an_accepted_write_is_ok_whatever_becomes_of_its_reply(result_for, reply):
    read, write = await result_for(reply, select="abs(a)"), await result_for(reply, "POST /x", select="abs(a)")
    assert (read.status, write.status) == ("failed", "ok")
    assert "could not be read" in write.text
    assert "hidden" not in read.text + write.text


@pytest.mark.parametrize(
    "reply",
    [
        streamed(b'{"ok":', None, content_type="application/json"),
        body(b"<html>Please log in</html>", "text/html"),
        body(b'\0{"ok": false}', "application/octet-stream"),
        body(b'{"ok": "text"}'),
        body(b""),
    ],
    ids=["cut", "a page", "binary", "other shape", "empty"],
)
async def test_a_write_whose_reply_ok_if_cannot_read_is_unknown(result_for, reply):
    ok_if = "ok && abs(ok)"
    read, write = await result_for(reply, ok_if=ok_if), await result_for(reply, "POST /x", ok_if=ok_if)
    assert (read.status, write.status) == ("failed", "unknown")


async def test_a_write_that_ok_if_has_passed_is_ok(result_for):
    assert (await result_for({"ok": True}, "POST /x", ok_if="ok", select="abs(ok)")).status == "ok"
    empty = await result_for(body(b"", status=202), "POST /x", ok_if="!errors", select="id")
    assert (empty.status, empty.text) == ("ok", "HTTP 202 Accepted, with no content.")


async def test_a_write_stays_unknown_when_its_retry_gets_a_conflict(api, make):
    statuses = iter([504, 409])
    api.on("*", lambda _: body(b"", status=next(statuses)))
    tool = make("POST /x", idempotent=True)
    assert (await send_with_retries(tool, lambda timeout: prepare(tool).send(timeout, {}))).status == "unknown"
    assert len(api.seen) == 2


async def test_only_reads_follow_redirects_and_only_on_their_origin(api, make, model):
    api.on("GET /new", {"moved": True})
    api.on("*", body(b"", status=307, location="/new#top"))
    assert (await result_of(make("GET /old"))).text == '{"moved": true}'
    assert (await result_of(make("POST /old"))).status == "failed"
    assert [seen.path for seen in api.seen] == ["/old", "/new", "/old"]
    api.on("*", body(b"", status=303, location="/new"))
    assert "moved" in (await result_of(make("POST /search", effect="read", body={"q": 1}))).text
    for location in (f"{model.url}/x", f"//127.0.0.1:{model.port}/x", "/old", "http://[bad"):
        api.on("*", body(b"", status=302, location=location))
        assert "not followed" in (await result_of(make("GET /old"))).text
    assert not model.seen


@pytest.mark.parametrize(
    ("ok_if", "data", "status"),
    [
        ("ok", {"ok": True}, "ok"),
        ("ok", {"ok": 0}, "ok"),
        ("ok", {"ok": False, "why": "no stock"}, "failed"),
        ("ok", {"why": "no stock"}, "failed"),
        ("ok", {"ok": False, "data": {"message": "no stock"}}, "failed"),
        ("ok", {"ok": False, "messages": ["no stock"]}, "failed"),
        ("head.state == 'fine'", {"head": {"state": "no stock"}}, "failed"),
        ("rows[0].done", {"rows": [{"done": False, "statusMsg": "no stock"}]}, "failed"),
        ("!errors", {"errors": []}, "ok"),
        ("!errors", {"errors": ["no stock"]}, "failed"),
        ("!errors", {"data": "x" * 9000, "errors": ["no stock"]}, "failed"),
    ],
)
async def test_ok_if_decides_whether_a_200_is_a_success(result_for, ok_if, data, status):
    result = await result_for(data, "POST /x", ok_if=ok_if, select="ok")
    assert (result.status, "no stock" in result.text) == (status, status == "failed")
