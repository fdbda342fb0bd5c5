import asyncio
import base64
import json

import pytest
from aiohttp import web

from gateway.execution.attempts import send_with_retries
from gateway.tools.results import MAX_IMAGE, MAX_KEPT, MAX_PARSED
from tests.harness.backend import Gate, eventually, streamed
from tests.harness.tools import attempt, prepare, result_of

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
SECRET = 'tok/en+"é"<&>-0123456789'


def body(data, content_type="application/json", status=200, **headers):
    return web.Response(status=status, body=data, headers={"content-type": content_type, **headers})


@pytest.fixture
def answer(api, make):
    async def get(reply, request="GET /x", **fields):
        api.on("*", reply)
        return await result_of(make(request, **fields))

    return get


@pytest.mark.parametrize(
    ("status", "read", "write", "passing"),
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
async def test_what_a_status_means(api, make, status, read, write, passing):
    api.on("*", body(b'{"error": "the reason"}', status=status))
    for request, expected in (("GET /x", read), ("POST /x", write)):
        tried = await attempt(make(request))
        assert tried.result.status == expected
        assert tried.retry_after == (0 if passing or expected == "unknown" else None)
        assert "the reason" in tried.result.text
        assert (f"HTTP {status}" in tried.result.text) == (status >= 300)
    assert len(api.seen) == 2


async def test_the_apis_own_wait_is_passed_on(api, make):
    api.on("*", body(b"", status=429, **{"retry-after": "7"}))
    assert (await attempt(make("GET /x"))).retry_after == 7


@pytest.mark.parametrize(("method", "status"), [("GET", "failed"), ("PUT", "unknown"), ("DELETE", "unknown")])
async def test_a_lost_or_slow_reply(api, make, skip_time, method, status):
    api.on("*", lambda seen: seen.drop() or {})
    tried = await attempt(make(f"{method} /x"))
    assert (tried.result.status, tried.retry_after) == (status, 0)
    assert len(api.seen) == 1
    api.on("*", lambda _: Gate().wait())
    slow = asyncio.create_task(attempt(make(f"{method} /x"), timeout=600))
    await asyncio.to_thread(eventually, lambda: len(api.seen) == 2)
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
async def test_an_accepted_write_is_ok_whatever_becomes_of_its_reply(answer, reply):
    read, write = await answer(reply, select="abs(a)"), await answer(reply, "POST /x", select="abs(a)")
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
async def test_a_write_whose_reply_ok_if_cannot_read_is_in_doubt(answer, reply):
    ok_if = "ok && abs(ok)"
    read, write = await answer(reply, ok_if=ok_if), await answer(reply, "POST /x", ok_if=ok_if)
    assert (read.status, write.status) == ("failed", "unknown")


async def test_a_write_that_ok_if_has_passed_is_ok(answer):
    assert (await answer({"ok": True}, "POST /x", ok_if="ok", select="abs(ok)")).status == "ok"
    empty = await answer(body(b"", status=202), "POST /x", ok_if="!errors", select="id")
    assert (empty.status, empty.text) == ("ok", "HTTP 202 Accepted, with no content.")


async def test_a_conflict_does_not_lift_the_doubt_over_an_earlier_attempt(api, make):
    statuses = iter([504, 409])
    api.on("*", lambda _: body(b"", status=next(statuses)))
    tool = make("POST /x", idempotent=True)
    assert (await send_with_retries(tool, lambda timeout: prepare(tool).send(timeout, {}))).status == "unknown"
    assert len(api.seen) == 2


@pytest.mark.parametrize("padding", [0, 300_000])
async def test_select_reads_what_lax_encoders_write(answer, padding):
    reply = body(json.dumps({"mean": float("nan"), "cut": "hi \ud83d", "id": 10**30, "x": "x" * padding}).encode())
    assert (await answer(reply, select="[mean, id]")).text == f"[null,{10**30}]"
    assert (await answer(reply, select="cut")).text == '"hi \ufffd"'
    assert '"cut": "hi \ufffd"' in (await answer(reply)).text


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
async def test_ok_if(answer, ok_if, data, status):
    result = await answer(data, "POST /x", ok_if=ok_if, select="ok")
    assert (result.status, "no stock" in result.text) == (status, status == "failed")


async def test_select_hides_data_in_a_failure_too(answer):
    users = [{"id": 1, "ssn": "078-05-1120", "message": "private"}]
    reply = {"code": 7, "data": {"users": users, "zip_code": "90210", "pay": {"userErrors": ["no stock"]}}}
    result = await answer(reply, ok_if="!data.pay.userErrors", select="data.users[].id")
    assert result.text == 'The API reported a failure: {"code":7,"data":{"pay":{"userErrors":["no stock"]}}}'


async def test_a_long_failure_shows_its_errors_first_and_then_the_rest(answer):
    reply = {"result": {"message": "declined"}, "rows": ["x" * 100] * 90, "ERRORS": ["no stock"]}
    text = (await answer(reply, ok_if="!ERRORS")).text
    assert text.startswith('The API reported a failure: {"ERRORS":["no stock"],"result":{"message":"declined"}')


async def test_select_and_headers_shape_a_success(answer):
    reply = body(b'\xef\xbb\xbf{"a": {"b": "\\u00e9"}, "c": 1}', "text/plain", link="</2>; rel=next")
    result = await answer(reply, select="{b: a.b}", show_headers=["Link", "etag"])
    assert result.text == 'Link: </2>; rel=next\n\n{"b":"é"}'
    assert (await answer(body(b"plain words", "text/plain"), select="a")).text == "plain words"
    assert "HTTP 204" in (await answer(web.Response(status=204), select="a", ok_if="ok")).text


async def test_json_loses_its_padding_and_keeps_its_numbers(answer):
    reply = body(b'{\n  "price": 1.10,\n  "name": "\\u4e2d\\ud83d\\ude00 \\\\u4e2d \\/"\n}')
    assert (await answer(reply)).text == '{"price":1.10,"name":"中😀 \\\\u4e2d /"}'


async def test_a_long_result_is_cut_after_select_and_between_characters(answer):
    reply = {"padding": "x" * 5000, "text": "é" * 100}
    assert (await answer(reply, select="text", max_result="202B")).text == f'"{"é" * 100}"'
    kept, note = (await answer(reply, select="text", max_result="100B")).text.split("\n")
    assert kept == '"' + "é" * 49 + '"'
    assert "49 of the 100 characters" in note


async def test_an_endless_reply_is_left(api, answer):
    result = await answer(streamed(b"x" * (MAX_KEPT + 1), Gate(), content_type="text/plain"))
    assert result.text.startswith("x" * 32768 + "\n[Truncated")
    await asyncio.to_thread(eventually, lambda: api.abandoned)


async def test_select_works_on_ten_megabytes(answer):
    rows = [{"id": number, "text": "x" * 80} for number in range(100_000)]
    assert (await answer({"data": {"rows": rows}}, select="data.rows[?id == `99999`].id")).text == "[99999]"


@pytest.mark.parametrize(
    ("data", "content_type", "text"),
    [
        ("café".encode("latin-1"), "text/html; charset=ISO-8859-1", "café"),
        ("中文".encode("gbk"), 'application/xml; charset="gbk"', "中文"),
        ("café".encode(), "text/plain; charset=nonsense", "café"),
        (b"cafe", "text/plain; charset=hex", "cafe"),
        ('<meta charset="Shift_JIS">東京'.encode("shift_jis"), "text/html", '<meta charset="Shift_JIS">東京'),
        ('<?xml encoding="gbk"?>中文'.encode("gbk"), "application/xml", '<?xml encoding="gbk"?>中文'),
        ("city\n東京".encode("utf-16"), "application/vnd.ms-excel", "city\n東京"),
        ('["<meta charset=gbk>é"]'.encode(), "application/json", '["<meta charset=gbk>é"]'),
        (b"#!/bin/sh", "application/octet-stream", "#!/bin/sh"),
        (b"{}\n{}", "application/x-ndjson", "{}\n{}"),
        (b"%PDF\0", "application/pdf", "Binary data (application/pdf, 5 bytes), which cannot be shown."),
    ],
)
async def test_text_stays_text_and_binary_is_described(answer, data, content_type, text):
    assert (await answer(body(data, content_type))).text == text


async def test_an_image_goes_as_an_image_if_providers_would_take_it(answer):
    for label in ("image/png", "image/jpeg", "application/octet-stream"):
        assert (await answer(body(PNG, label))).images == [f"data:image/png;base64,{base64.b64encode(PNG).decode()}"]
    for data in (PNG + bytes(MAX_IMAGE), b"BM\0\0"):
        result = await answer(body(data, "image/png"))
        assert not result.images
        assert f"{len(data):,} bytes" in result.text


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("select", [{}, {"select": "@"}])
async def test_a_secret_is_masked_however_it_is_escaped_and_wherever_the_cut_falls(api, make, status, select):
    spellings = [json.dumps(SECRET), '"' + "".join(f"\\u{ord(letter):04X}" for letter in SECRET) + '"']
    for spelling in spellings:
        api.on("*", body(f'{{"echo": {spelling}}}'.encode(), status=status, echo=SECRET))
        for limit in ("16B", "1KB"):
            service = {"query": {"api_key": SECRET}}
            tool = make("GET /x", service=service, max_result=limit, show_headers=["echo"], **select)
            text = (await result_of(tool)).text
            assert text.count("***") == 2
            assert "tok" not in text


def test_a_preview_shows_no_secret(make):
    service = {"query": {"api_key": SECRET}, "headers": {"Authorization": f"Bearer {SECRET}"}}
    shown = prepare(make("POST /x", service=service, body={"a": [SECRET]})).preview()
    assert shown["url"].endswith("/x?api_key=***")
    assert shown["body"] == {"a": ["***"]}
    assert "tok" not in json.dumps(shown)


def test_a_preview_masks_a_secret_that_is_a_number(make):
    tool = make("POST /x", body={"password": 12345678, "count": 2, "all": True})
    assert prepare(tool).preview()["body"] == {"password": "***", "count": 2, "all": True}


@pytest.mark.parametrize(
    ("select", "matches"),
    [
        ("ordrs", False),
        ("orders[].idd", False),
        ("orders.id", False),
        ("[].id", False),
        ("[?late]", False),
        ("[0]", False),
        ("orders[].{a: x, b: y}", False),
        ("owner.name", True),
        ("none[0].id", True),
        ("orders[?late].id", True),
        ("errors || `[]`", True),
        ("orders[].{a: id, b: y}", True),
    ],
)
async def test_a_select_that_finds_no_field_is_told_from_an_empty_answer(answer, select, matches):
    reply = {"orders": [{"id": 1}], "owner": None, "none": []}
    read, write = await answer(reply, select=select), await answer(reply, "POST /x", select=select)
    assert (read.status, write.status) == ("ok" if matches else "failed", "ok")
    assert ("matched nothing" in read.text, "do not repeat it" in write.text) == (not matches, not matches)
