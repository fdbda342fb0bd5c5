"""A caller's headers reach the API, and those that hold a token are never shown."""

import base64
import json
from urllib.parse import quote

import pytest
from aiohttp import web

from gateway.auth.principal import Principal
from tests.harness.backend import eventually
from tests.harness.gateway import service, tool
from tests.harness.model import call, calls
from tests.harness.tools import KEY, prepare, result_of, schema

TOKEN = "ya29.a0Af/H6+SMBx7Qk2Lp9Zr4Tn8Vw=="
UUID = "3f2b8c1e-9d4a-4e6f-8b2c-7a1d5e9f0c3b"
TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
FORWARDED = "{caller.headers.x-user-token}"
PLACES = {
    "header": {"headers": {"X-On-Behalf": f"Bearer {FORWARDED}"}},
    "cookie": {"headers": {"Cookie": f"a=1; s={FORWARDED}"}},
    "path": {"request": f"POST /as/{FORWARDED}/x"},
    "query": {"query": {"as": FORWARDED}},
    "json": {"body": {"deep": [{"as": "{caller.headers.x-user-token|json}"}]}},
    "form": {"form": {"as": FORWARDED}},
    "multipart": {"form": {"as": FORWARDED}, "headers": {"Content-Type": "multipart/form-data"}},
}


def caller(transient=(), **headers):
    return Principal(KEY, "ana", {name.replace("_", "-"): headers[name] for name in headers}, frozenset(transient))


@pytest.mark.parametrize("place", PLACES)
async def test_a_token_is_sent_but_never_shown_and_changes_no_preview(api, make, place):
    tool = make(**{"request": "POST /x"} | PLACES[place])
    shown = prepare(tool, caller=caller(x_user_token=TOKEN)).preview()
    assert "***" in json.dumps(shown)
    assert shown == prepare(tool, caller=caller(x_user_token="refreshed")).preview()
    for status in (200, 403):
        api.on(
            "*", lambda seen, status=status: web.json_response([seen.path, seen.headers, str(seen.body)], status=status)
        )
        text = (await result_of(tool, caller=caller(x_user_token=TOKEN))).text
        assert ("***" in text, "SMBx7Qk2" in text) == (True, False)
    assert "SMBx7Qk2" in repr(api.seen[-1])


async def test_a_token_is_masked_in_any_encoding_without_its_scheme_and_by_any_tool(api, make):
    echoes = [TOKEN, quote(quote(TOKEN, safe="")), base64.b64encode(TOKEN.encode()).decode()]
    api.on("*", web.json_response(echoes, headers={"x-echo": TOKEN}))
    result = await result_of(make("GET /x", show_headers="x-echo"), caller=caller(x_forward=f"Bearer {TOKEN}"))
    assert result.text == 'x-echo: ***\n\n["***", "***", "***"]'


@pytest.mark.parametrize(
    ("header", "value", "field", "hidden"),
    [
        ("x-tenant", "acme", "X-Tenant", False),
        ("x-tenant-id", UUID, "X-Tenant", False),
        ("x-org", "org_2N8f3kLm9QwErTy7uIoP", "X-Org", False),
        ("x-shop", "acme-corporation-eu2", "X-Shop", False),
        ("accept-language", "en-US,en;q=0.9,de;q=0.8", "Accept-Language", False),
        ("x-timezone", "America/Los_Angeles", "X-Zone", False),
        ("x-on-behalf-of", "ana.perez@example.com", "X-For", False),
        ("x-tenant", "acme-corp", "Authorization", False),
        ("x-site-id", "sk-bratislava-warehouse-01", "X-Site", False),
        ("x-auth-id", "ana-perez", "X-For", False),
        ("x-account-sid", UUID, "AccountSid", False),
        ("x-auth-id", "9QwErTy7uIoP4aSdFgH2jKlZ", "X-For", True),
        ("x-vault-secret-id", UUID, "X-For", True),
        ("x-session-uuid", UUID, "X-For", True),
        ("x-crm-id", "9QwErTy7uIoP4aSdFgH2jKlZ", "X-Sess-Id", True),
        ("x-project", "sk_live_9QwErTy7uIoP4aSd", "X-For", True),
        ("x-client-id", "ghp_9QwErTy7uIoP4aSdFgH2jKlZ", "X-For", True),
        ("x-user-id", "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.", "X-For", True),
        ("x-user-token", "letmein", "X-For", True),
        ("x-jwt", "plain-words", "X-For", True),
        ("x-crm", "plain-words", "Authorization", True),
        ("x-user-id", UUID, "X-Api-Key", True),
        ("x-crm", UUID, "X-For", True),
        ("x-crm", TOKEN, "X-For", True),
        ("x-user", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbmEifQ.c2lnbmF0dXJl", "X-For", True),
    ],
)
async def test_names_and_shapes_tell_a_token_from_a_harmless_value(api, make, header, value, field, hidden):
    tool, sender = make("GET /x", headers={field: f"{{caller.headers.{header}}}"}), caller(**{header: value})
    api.on("*", [value])
    expected = "***" if hidden else value
    assert prepare(tool, caller=sender).preview()["headers"][field] == expected
    assert json.loads((await result_of(tool, caller=sender)).text) == [expected]


async def test_a_caller_cannot_hide_words_from_others_by_sending_them_as_a_token(api, make):
    tool = make("POST /x", schema(to="string"), headers={"Authorization": FORWARDED})
    assert prepare(tool, {"to": "mallory"}, caller(x_user_token="mallory")).preview()["body"] == {"to": "mallory"}
    api.on("*", ["recalled"])
    shared = make("GET /x", cache={"ttl": "1m", "shared": True})
    assert (await result_of(shared, caller=caller(x_user_token="recalled"))).text == '["recalled"]'


@pytest.mark.parametrize("transient", [(), ["x-user-token"]])
def test_a_trace_changes_neither_preview_nor_identity_but_a_token_changes_identity(make, transient):
    tool = make("GET /x", headers={"Authorization": FORWARDED, "traceparent": "{caller.headers.traceparent}"})
    first, traced, other = (
        prepare(tool, caller=caller(transient, x_user_token=token, traceparent=trace))
        for token, trace in [(TOKEN, TRACE), (TOKEN, "1"), ("another", TRACE)]
    )
    assert first.preview() == traced.preview()
    assert first.identity() == traced.identity() != other.identity()


def test_a_request_id_that_names_what_is_read_stays_in_the_identity(make):
    tool = make("GET /requests/{caller.headers.x-request-id}")
    one, two = (prepare(tool, caller=caller(x_request_id=number)).identity() for number in "12")
    assert one != two


def test_through_the_gateway_a_token_reaches_only_the_api(serve, api, model, background, tmp_path):
    api.on("*", lambda seen: {"you sent": seen.path})
    api.on("POST /hook", {})
    tools = {"look": tool("GET /look", cache="1m"), "send": tool("POST /send", approval="caller")}
    gateway = serve(
        service(api, tools, query={"as": FORWARDED}),
        approvals={"webhook": {"url": f"{api.url}/hook", "secret": "hook-secret-0123"}},
        process=True,
    )
    model.script(calls(call("look"), call("send")), "Done.")
    answer = background(gateway.ask, extra_headers={"x-user-token": TOKEN})
    (approval,) = eventually(lambda: gateway.http.get("/v1/approvals").json()["data"])
    hook = eventually(lambda: [seen.body for seen in api.seen if seen.path == "/hook"])
    gateway.http.post(f"/v1/approvals/{approval['id']}", json={"approve": True})
    assert [entry["status"] for entry in answer.result(60).server_tool_calls] == ["ok", "ok"]
    gateway.stop()
    files = [path.read_bytes() for path in (gateway.log_path, *tmp_path.glob("state.db*"))]
    assert "send?as=***" in repr(files)
    assert "SMBx7Qk2" not in repr([approval, hook, answer.result(), model.requests, files])
    assert sum("SMBx7Qk2" in seen.path for seen in api.seen) == 2
