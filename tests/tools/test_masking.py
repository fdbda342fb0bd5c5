"""A tool's secrets reach neither the model nor a preview."""

import json

import pytest

from tests.harness.tools import prepare, result_of
from tests.tools.helpers import body

SECRET = 'tok/en+"é"<&>-0123456789'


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
