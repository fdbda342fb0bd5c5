"""The console's sign-in, step by step as its page does it. tests/console has it in a browser."""

import httpx
import pytest

from tests.harness.gateway import stored_bytes
from tests.harness.issuer import CLIENT

PAGE = {"issuer": "corp", "redirect_uri": "https://gateway.example.com/console"}


@pytest.fixture
def config(issuer):
    return {"issuers": {"corp": issuer.config(**CLIENT)}, "teams": {"staff": {"groups": ["staff"]}}}


def visit(gateway, issuer, *visitor):
    """Begins a sign-in and comes back from the issuer. Returns what the page then sends."""
    begun, issuer.visitor = gateway.http.post("/console/api/sign-in/begin", json=PAGE).json(), visitor
    back = httpx.URL(gateway.http.get(begun["url"]).headers["location"]).params
    assert back["state"] == begun["state"]
    return PAGE | {"code": back["code"], "iss": back["iss"], "verifier": begun["verifier"]}


def finish(gateway, answer):
    return gateway.http.post("/console/api/sign-in/finish", json=answer)


def test_each_step_may_reach_another_replica(serve, issuer, config, tmp_path):
    one, two = serve(**config), serve(**config)
    key = finish(two, visit(one, issuer, "fay", "staff")).json()["key"]
    assert [seen.query["scope"] for seen in issuer.seen if seen.query] == ["openid email groups"]
    assert one.http.get("/console/api/session", headers={"api-key": key}).json()["user"] == "fay@example.com"
    stored = stored_bytes(tmp_path)
    assert b"fay@example.com" in stored and key.encode() not in stored and b"eyJ" not in stored

    two.http.post("/console/api/sign-out", headers={"api-key": key})
    assert one.http.get("/console/api/session", headers={"api-key": key}).status_code == 401


def test_a_faulty_or_replayed_sign_in_opens_no_session(serve, issuer, config):
    gateway = serve(**config)
    used = visit(gateway, issuer, "fay", "staff")
    assert finish(gateway, used).is_success
    for answer, status, cause in [
        (used, 401, "invalid_grant"),
        (visit(gateway, issuer, "fay", "staff") | {"verifier": used["verifier"]}, 401, "invalid_grant"),
        (visit(gateway, issuer, "fay", "staff") | {"iss": "https://else"}, 401, "another issuer"),
        (visit(gateway, issuer, "guy", "guests"), 403, "in no team"),
        (used | {"issuer": "else"}, 404, "No issuer"),
        ({}, 400, "issuer"),
    ]:
        refused = finish(gateway, answer)
        assert (refused.status_code, cause in refused.text) == (status, True), refused.text

    replayed = issuer.token("fay", "staff", aud=CLIENT["client_id"], nonce="of-another")
    issuer.on("POST /token", {"access_token": "opaque", "id_token": replayed})
    assert "another sign-in" in finish(gateway, used).text
    assert "audience" in gateway.http.get("/v1/tools", headers={"api-key": replayed}).text


def test_a_session_ends_when_its_issuer_no_longer_signs_people_in(serve, issuer, config):
    gateway = serve(**config)
    key = finish(gateway, visit(gateway, issuer, "fay", "staff")).json()["key"]
    without = serve(**config | {"issuers": {"corp": issuer.config()}})
    statuses = [each.http.get("/v1/tools", headers={"api-key": key}).status_code for each in (gateway, without)]
    assert statuses == [200, 401]
