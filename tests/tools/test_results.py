"""What the model is shown of a reply: `select`, headers, text, images and cuts."""

import base64
import json

import pytest
from aiohttp import web

from gateway.tools.results import MAX_IMAGE, MAX_KEPT
from tests.harness.backend import Gate, streamed, until
from tests.tools.helpers import body

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.mark.parametrize("padding", [0, 300_000])
async def test_select_reads_what_lax_encoders_write(result_for, padding):
    reply = body(json.dumps({"mean": float("nan"), "cut": "hi \ud83d", "id": 10**30, "x": "x" * padding}).encode())
    assert (await result_for(reply, select="[mean, id]")).text == f"[null,{10**30}]"
    assert (await result_for(reply, select="cut")).text == '"hi \ufffd"'
    assert '"cut": "hi \ufffd"' in (await result_for(reply)).text


async def test_select_hides_data_in_a_failure_too(result_for):
    users = [{"id": 1, "ssn": "078-05-1120", "message": "private"}]
    reply = {"code": 7, "data": {"users": users, "zip_code": "90210", "pay": {"userErrors": ["no stock"]}}}
    result = await result_for(reply, ok_if="!data.pay.userErrors", select="data.users[].id")
    assert result.text == 'The API reported a failure: {"code":7,"data":{"pay":{"userErrors":["no stock"]}}}'


async def test_a_long_failure_shows_its_errors_first_and_then_the_rest(result_for):
    reply = {"result": {"message": "declined"}, "rows": ["x" * 100] * 90, "ERRORS": ["no stock"]}
    text = (await result_for(reply, ok_if="!ERRORS")).text
    assert text.startswith('The API reported a failure: {"ERRORS":["no stock"],"result":{"message":"declined"}')


async def test_select_and_headers_shape_a_success(result_for):
    reply = body(b'\xef\xbb\xbf{"a": {"b": "\\u00e9"}, "c": 1}', "text/plain", link="</2>; rel=next")
    result = await result_for(reply, select="{b: a.b}", show_headers=["Link", "etag"])
    assert result.text == 'Link: </2>; rel=next\n\n{"b":"é"}'
    assert (await result_for(body(b"plain words", "text/plain"), select="a")).text == "plain words"
    assert "HTTP 204" in (await result_for(web.Response(status=204), select="a", ok_if="ok")).text


async def test_json_loses_its_padding_and_keeps_its_numbers(result_for):
    reply = body(b'{\n  "price": 1.10,\n  "name": "\\u4e2d\\ud83d\\ude00 \\\\u4e2d \\/"\n}')
    assert (await result_for(reply)).text == '{"price":1.10,"name":"中😀 \\\\u4e2d /"}'
    code = r'"use strict"; text.replace(/a\/b/, "\u200b")'
    assert (await result_for(body(code.encode(), "text/plain"))).text == code


async def test_a_long_result_is_cut_after_select_and_between_characters(result_for):
    reply = {"padding": "x" * 5000, "text": "é" * 100}
    assert (await result_for(reply, select="text", max_result="202B")).text == f'"{"é" * 100}"'
    kept, note = (await result_for(reply, select="text", max_result="100B")).text.split("\n")
    assert kept == '"' + "é" * 49 + '"'
    assert "49 of the 100 characters" in note


async def test_an_endless_reply_is_truncated_and_its_connection_closed(api, result_for):
    result = await result_for(streamed(b"x" * (MAX_KEPT + 1), Gate(), content_type="text/plain"))
    assert result.text.startswith("x" * 32768 + "\n[Truncated")
    await until(lambda: api.abandoned)


async def test_select_works_on_ten_megabytes(result_for):
    rows = [{"id": number, "text": "x" * 80} for number in range(100_000)]
    assert (await result_for({"data": {"rows": rows}}, select="data.rows[?id == `99999`].id")).text == "[99999]"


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
async def test_text_stays_text_and_binary_is_described(result_for, data, content_type, text):
    assert (await result_for(body(data, content_type))).text == text


async def test_an_image_goes_as_an_image_if_providers_would_take_it(result_for):
    for label in ("image/png", "image/jpeg", "application/octet-stream"):
        assert (await result_for(body(PNG, label))).images == [
            f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
        ]
    for data in (PNG + bytes(MAX_IMAGE), b"BM\0\0"):
        result = await result_for(body(data, "image/png"))
        assert not result.images
        assert f"{len(data):,} bytes" in result.text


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
async def test_a_select_that_finds_no_field_fails_and_an_empty_answer_does_not(result_for, select, matches):
    reply = {"orders": [{"id": 1}], "owner": None, "none": []}
    read, write = await result_for(reply, select=select), await result_for(reply, "POST /x", select=select)
    assert (read.status, write.status) == ("ok" if matches else "failed", "ok")
    assert ("matched nothing" in read.text, "do not repeat it" in write.text) == (not matches, not matches)
