"""An API is reached with a token that was traded for the person's own, or not at all."""

import pytest
from aiohttp import web

from gateway.config.settings import ConfigError
from gateway.telemetry import log
from gateway.transport import oauth2
from tests.harness.gateway import service, stored_bytes, tool
from tests.harness.issuer import CLIENT, form_of, refusal
from tests.harness.model import call, calls
from tests.harness.shop import never

APP = "sk-app-0123456789abcdef"
TOOLS = {"me": tool("GET /me"), "cached": tool("GET /me", cache="1m"), "pay": tool("POST /pay")}
TOOLS["pay_in_haste"] = tool("POST /pay", timeout="200ms")


@pytest.fixture
def start(serve, api, issuer, model):
    """Gives `use(tool, key)`, which returns the call's status."""

    def whoami(seen):
        token = seen.headers["authorization"].removeprefix("Bearer ")
        return (
            {"you": issuer.exchanged[token], "echo": token} if token in issuer.exchanged else web.Response(status=401)
        )

    def start(**exchange):
        auth = {"token_exchange": {"token_url": f"{issuer.url}/token", **CLIENT, **exchange}}
        gateway = serve(
            service(api, TOOLS, auth=auth),
            issuers={"corp": issuer.config()},
            teams={"staff": {"groups": ["*"], "tools": ["*"]}},
            keys={"app": {"secret": APP, "tools": ["*"]}},
            record_content=True,
        )

        def use(name, key, **fields):
            model.script(calls(call(name)), "Done.")
            return gateway.ask(key, **fields).server_tool_calls[0]["status"]

        return use

    api.on("*", whoami)
    return start


def test_each_person_reaches_the_api_as_themselves_and_no_token_is_kept(start, issuer, api, model, tmp_path, log_file):
    use, ann, bob = start(audience="orders", scope="read write"), issuer.token("ann"), issuer.token("bob")
    for name, status in (("pay", "ok"), ("cached", "ok"), ("cached", "cached")):
        assert use(name, ann) == status
        assert "ann@example.com" in model.results()[0]
        assert use(name, APP, extra_headers={"X-Toolway-User-Token": bob}) == status
        assert "bob@example.com" in model.results()[0]
    assert use("cached", APP, user="bob@example.com") == "denied"

    first, _ = issuer.sent("POST")
    assert form_of(first) == {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": ann,
        "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "audience": "orders",
        "scope": "read write",
    }
    log.flush()
    stored = stored_bytes(tmp_path).decode("latin-1")
    kept = stored + log_file.read() + str([(seen.headers, seen.body) for seen in model.seen])
    assert "ann@example.com" in stored
    assert not [token for token in (ann, bob, *issuer.exchanged) if token in kept]
    assert not [token for token in (ann, bob) if token in str([seen.headers for seen in api.seen])]


def test_entra_is_asked_with_the_on_behalf_of_grant(start, issuer):
    ann = issuer.token("ann")
    assert start(grant="on_behalf_of", scope="api://orders/.default")("me", ann) == "ok"
    (asked,) = issuer.sent("POST")
    assert form_of(asked) == CLIENT | {
        "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
        "assertion": ann,
        "requested_token_use": "on_behalf_of",
        "scope": "api://orders/.default",
    }


def test_a_write_whose_exchange_fails_is_known_not_to_have_been_sent(start, issuer, api, model):
    use = start()
    assert use("me", issuer.token("bob")) == "ok"  # whose token must not stand in
    faults = {
        "invalid_grant": refusal("invalid_grant"),
        "400 invalid_request: bad ***": lambda seen: web.json_response(
            {"error": "invalid_request", "error_description": f"bad {form_of(seen)['subject_token']}"}, status=400
        ),
        "invalid_target": lambda seen: refusal("invalid_target" if b"client_secret" in seen.body else "invalid_client"),
        "503": web.Response(status=503),
        "other than an access token": {"access_token": "an-assertion", "token_type": "N_A"},
        "timed out": never,
    }
    for cause, reply in faults.items():
        issuer.on("POST /token", reply)
        assert use("pay_in_haste" if cause == "timed out" else "pay", issuer.token("ann")) == "failed"
        assert "not sent" in model.results()[0]
        assert cause in model.results()[0]
    assert not api.sent("POST")


def test_a_token_is_exchanged_again_once_the_api_refuses_it_or_it_is_evicted(start, issuer, monkeypatch):
    monkeypatch.setattr(oauth2, "MAX_PEOPLE", 2)
    use, (ann, bob, cat) = start(), map(issuer.token, ("ann", "bob", "cat"))
    assert {use("me", token) for token in (ann, bob, ann, cat, ann, bob)} == {"ok"}
    assert [email[:3] for email in issuer.exchanged.values()] == ["ann", "bob", "cat", "bob"]
    issuer.exchanged.clear()
    assert use("pay", ann) == "ok"
    assert list(issuer.exchanged.values()) == ["ann@example.com"]


def test_an_approval_that_would_outlive_the_token_is_refused(serve, api, issuer):
    auth = {"token_exchange": {"token_url": f"{issuer.url}/token", **CLIENT}}
    pay = tool("POST /pay", approval={"by": ["group:finance"], "timeout": "48h"})
    with pytest.raises(ConfigError, match="own token"):
        serve(service(api, {"pay": pay}, auth=auth), issuers={"corp": issuer.config()})
