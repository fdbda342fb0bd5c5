"""A connection's `auth`: basic, and OAuth2 client credentials."""

import asyncio
import base64
from urllib.parse import parse_qsl

import pytest
from aiohttp import web

from gateway.transport.pool import NotSent
from tests.harness.backend import Gate, streamed, until


class Issuer:
    """A token endpoint, and an API that takes only the newest token."""

    def __init__(self, api):
        self.issued, self.lifetime, self.valid = 0, 3600, None
        oauth2 = {"token_url": f"{api.url}/token", "client_id": "me", "client_secret": "s&cret", "scope": "a b"}
        self.auth = {"oauth2": oauth2 | {"params": {"audience": "shop"}}}
        api.on("POST /token", self.issue)
        api.on("*", lambda seen: web.Response(status=200 if seen.headers["authorization"] == self.valid else 401))

    def issue(self, _):
        self.issued += 1
        self.valid = f"Bearer access-token-{self.issued}"
        return {"access_token": f"access-token-{self.issued}", "token_type": "bearer", "expires_in": self.lifetime}


@pytest.fixture
def issuer(api):
    return Issuer(api)


async def test_basic_auth_is_sent_in_utf_8(connect, api):
    await connect(auth={"basic": ["josé", "a:b"]}).get(api.url)
    assert api.seen[0].headers["authorization"] == "Basic " + base64.b64encode("josé:a:b".encode()).decode()


async def test_one_token_serves_many_calls_and_is_masked(connect, api, issuer, redactor):
    connection = connect(auth=issuer.auth)
    assert await asyncio.gather(*(connection.get(api.url) for _ in range(10))) == [(200, b"")] * 10
    await connection.get(api.url)
    (asked,) = api.sent("POST")
    assert dict(parse_qsl(asked.body.decode())) == {
        "grant_type": "client_credentials",
        "scope": "a b",
        "audience": "shop",
    }
    assert base64.b64decode(asked.headers["authorization"].removeprefix("Basic ")) == b"me:s%26cret"
    assert redactor("got access-token-1") == "got ***"


async def test_a_revoked_token_is_replaced_once_for_all(connect, api, issuer):
    connection = connect(auth=issuer.auth)
    await connection.get(api.url)
    issuer.valid = None
    replies = await asyncio.gather(*(connection.get(api.url, "PUT", content=b"body", write=True) for _ in range(5)))
    assert (replies, issuer.issued) == ([(200, b"")] * 5, 2)
    assert {seen.body for seen in api.sent("PUT")} == {b"body"}


async def test_a_second_401_is_the_answer(connect, api, issuer):
    api.on("*", web.Response(status=401, text="never"))
    assert await connect(auth=issuer.auth).get(api.url) == (401, b"never")
    assert len(api.sent("GET")) == 2


async def test_the_body_of_a_401_is_not_waited_for(connect, api, issuer):
    async def endless(seen):
        api.on("*", {})
        await web.StreamResponse(status=401).prepare(seen.request)
        await Gate().wait()

    api.on("*", endless)
    assert await connect(auth=issuer.auth).get(api.url) == (200, b"{}")


async def test_an_expired_token_is_not_sent(connect, api, issuer):
    issuer.lifetime = "0.000001"
    connection = connect(auth=issuer.auth)
    await connection.get(api.url)
    await connection.get(api.url)
    assert [seen.headers["authorization"][-1] for seen in api.sent("GET")] == ["1", "2"]


async def test_an_endpoint_that_wants_the_secret_in_the_form_gets_it_there_from_then_on(connect, api, issuer):
    issuer.lifetime = 0.000001
    api.on("POST /token", lambda seen: issuer.issue(seen) if b"s%26cret" in seen.body else web.Response(status=401))
    connection = connect(auth=issuer.auth)
    assert [await connection.get(api.url) for _ in range(2)] == [(200, b"")] * 2
    assert ["authorization" in seen.headers for seen in api.sent("POST")] == [True, False, False]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (web.json_response({"error": "invalid_client"}, status=401), "answered 401 invalid_client"),
        (web.Response(text="<html>"), "answered 200 with no access_token"),
        (web.Response(body=bytes(2 << 20)), "too large"),
        ({"access_token": "a\r\nb: c"}, "with no access_token"),
        (lambda seen: seen.drop(), "was lost"),
    ],
)
async def test_with_no_token_nothing_is_sent_and_the_next_call_asks_again(connect, api, issuer, reply, cause):
    api.on("POST /token", reply)
    connection = connect(auth=issuer.auth, timeout="2m")
    with pytest.raises(NotSent, match=f"no OAuth2 token: .*{cause}"):
        await connection.get(api.url, "PUT", write=True)
    assert not api.sent("PUT")
    api.on("POST /token", issuer.issue)
    assert await connection.get(api.url) == (200, b"")


async def test_a_silent_token_endpoint_times_out(connect, api, issuer):
    api.on("POST /token", streamed(b"{", Gate()))
    with pytest.raises(NotSent, match=r"no OAuth2 token: .*timed out"):
        await connect(auth=issuer.auth, timeout="200ms").get(api.url, "PUT", write=True)
    assert not api.sent("PUT")


async def test_a_cancelled_caller_does_not_cancel_the_token_request_that_others_wait_for(connect, api, issuer):
    gate, connection = Gate(), connect(auth=issuer.auth)

    async def slowly(seen):
        await gate.wait()
        return issuer.issue(seen)

    api.on("POST /token", slowly)
    first, second = (asyncio.create_task(connection.get(api.url)) for _ in range(2))
    await until(lambda: api.seen)
    first.cancel()
    gate.open()
    assert (await second, len(api.sent("POST"))) == ((200, b""), 1)
