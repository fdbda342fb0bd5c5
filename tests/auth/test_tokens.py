"""Which tokens are taken, and what the gateway asks of their issuer."""

import json
import time

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.backend import eventually


@pytest.fixture
def gateway(serve, issuer):
    teams = {"staff": {"groups": ["staff"]}}
    return serve(issuers={"corp": issuer.config()}, teams=teams, keys={"app": {"secret": "app-secret"}})


def get(gateway, token):
    return gateway.http.get("/v1/tools", headers={"authorization": f"Bearer {token}"})


def test_a_bad_token_gets_a_401_that_names_the_cause_wherever_it_is_sent(gateway, issuer):
    def token(**changes):
        return issuer.token("ann", "staff", **changes)

    head, _, signature = token().split(".")
    causes = {
        token(key=ec.generate_private_key(ec.SECP256R1())): "signature",
        token(kid="unheard-of"): "signature",
        f"{head}.{issuer.token('root', 'staff').split('.')[1]}.{signature}": "signature",
        token(key=rsa.generate_private_key(65537, 2048), algorithm="RS256"): "signature",
        token(key="", algorithm="none"): "unsigned",
        token(key="x" * 32, algorithm="HS256"): "not asymmetric",
        token(exp=int(time.time()) - 1): "expired",
        token(exp=None): "no expiry",
        token(exp="soon"): "well-formed",
        token(nbf=int(time.time()) + 300): "not valid yet",
        token(aud="another-app"): "audience",
        token(aud=None): "audience",
        token(iss=f"{issuer.url}/"): "issuer",
        token(iss=None): "no issuer",
        token(sub=None): "no subject",
        token(email=None): "no 'email' claim",
        token(email_verified=False): "not verified",
        token(email_verified="false"): "not verified",
        "a.b.c": "well-formed",
    }
    assert get(gateway, token()).status_code == 200
    for bad, cause in causes.items():
        as_user = gateway.http.get("/v1/tools", headers={"x-api-key": "app-secret", "x-toolway-user-token": bad})
        for reply in (get(gateway, bad), as_user):
            assert (reply.status_code, reply.json()["error"]["code"]) == (401, "invalid_token"), cause
            assert cause in reply.json()["error"]["message"]
            assert bad not in reply.text
    empty = gateway.http.get("/v1/tools", headers={"x-api-key": "app-secret", "x-toolway-user-token": ""})
    assert empty.status_code == 401


def test_claims_and_headers_of_any_shape_are_judged_and_never_crash(gateway, issuer):
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
        max_leaves=3,
    )
    good = jwt.decode(issuer.token("ann", "staff"), options={"verify_signature": False})
    ((kid, key),) = issuer.keys.items()

    def encoded(value):
        return jwt.utils.base64url_encode(json.dumps(value).encode())

    @given(st.sampled_from([*good, "nbf", "iat", "email_verified", "alg", "kid", "crit", "b64"]), values)
    def check(name, value):
        signed = encoded({"alg": "ES256", "kid": kid, name: value}) + b"." + encoded(good | {name: value})
        signature = jwt.utils.base64url_encode(jwt.get_algorithm_by_name("ES256").sign(signed, key))
        refusable = {"iss": [401], "aud": [401], "alg": [401], "groups": [403]}
        assert get(gateway, (signed + b"." + signature).decode()).status_code in refusable.get(name, [200, 401])

    check()


def test_a_token_that_was_accepted_once_still_expires(gateway, issuer, monkeypatch):
    token = issuer.token("ann", "staff", exp=int(time.time()) + 600)
    assert get(gateway, token).status_code == 200
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 600)
    assert "expired" in get(gateway, token).text


def test_a_new_key_is_fetched_and_a_withdrawn_one_stops_its_tokens(gateway, issuer):
    old = issuer.token("ann", "staff")
    assert get(gateway, old).status_code == 200
    issuer.keys.clear()
    issuer.add_key(rsa.generate_private_key(65537, 2048))
    assert get(gateway, issuer.token("ann", "staff", algorithm="PS256")).status_code == 200
    assert get(gateway, old).status_code == 401


def test_a_withdrawn_key_is_noticed_though_no_new_one_is_used(gateway, issuer, monkeypatch):
    monkeypatch.setattr("gateway.auth.issuer.MAX_AGE", 0)
    token = issuer.token("ann", "staff")
    assert get(gateway, token).status_code == 200
    issuer.keys.clear()
    assert get(gateway, token).status_code == 401


def test_unknown_key_ids_do_not_each_cause_a_fetch(gateway, issuer, monkeypatch):
    monkeypatch.setattr("gateway.auth.issuer.COOLDOWN", 600)
    assert {get(gateway, issuer.token("ann", "staff", kid=f"k{n}")).status_code for n in range(40)} == {401}
    assert len([seen for seen in issuer.seen if seen.path == "/keys"]) == 2  # the first, and one for an unknown key


def test_known_keys_work_while_their_issuer_is_down_and_after_a_reload(gateway, issuer):
    assert get(gateway, issuer.token("ann", "staff")).status_code == 200
    issuer.on("GET /keys", web.Response(status=500))
    unknown = get(gateway, issuer.token("bob", "staff", kid="new"))
    assert (unknown.status_code, unknown.json()["error"]["code"]) == (503, "issuer_unavailable")
    gateway.edit_config(issuers={"corp": issuer.config(audience="renamed")})
    eventually(lambda: get(gateway, issuer.token("bob", "staff", aud="renamed")).status_code == 200)
    assert get(gateway, issuer.token("bob", "staff")).status_code == 401


def test_a_discovery_document_of_another_issuer_is_not_believed(gateway, issuer):
    document = {"issuer": "https://else", "jwks_uri": f"{issuer.url}/keys", "scopes_supported": None}
    issuer.on("GET /.well-known/openid-configuration", document)
    assert "https://else" in get(gateway, issuer.token("ann", "staff")).json()["error"]["message"]
    gateway.edit_config(issuers={"corp": issuer.config(jwks_url=f"{issuer.url}/keys")})
    eventually(lambda: get(gateway, issuer.token("ann", "staff")).status_code == 200)


def test_issuers_alone_close_the_gateway_and_removing_the_last_does_not_open_it(serve, issuer):
    gateway = serve(issuers={"corp": issuer.config()}, teams={"all": {"groups": ["*"]}})
    token = issuer.token("ann")
    assert (get(gateway, token).status_code, get(gateway, "anything").status_code) == (200, 401)
    gateway.edit_config(issuers={}, max_runs="broken")
    eventually(lambda: get(gateway, token).status_code == 401)
    assert gateway.http.get("/v1/tools").status_code == 401


def test_a_401_leads_to_the_issuer(gateway, issuer):
    address = f"{gateway.url}/.well-known/oauth-protected-resource"
    assert gateway.http.get("/v1/models").headers["www-authenticate"] == f'Bearer resource_metadata="{address}"'
    metadata = gateway.http.get(f"{address}/mcp", headers={"host": "ai.example.com", "x-forwarded-proto": "https"})
    assert metadata.json()["resource"] == "https://ai.example.com/mcp"
    assert metadata.json()["authorization_servers"] == [issuer.url]
    assert gateway.http.get(address).json()["resource"] == gateway.url


def test_a_new_replica_knows_the_keys_that_the_issuer_last_published(gateway, serve, issuer):
    withdrawn = issuer.token("ann", "staff")
    assert get(gateway, withdrawn).status_code == 200
    issuer.keys.clear()
    issuer.add_key()
    assert get(gateway, issuer.token("ann", "staff")).status_code == 200
    gateway.stop()
    issuer.on("GET /keys", web.Response(status=500))
    teams = {"staff": {"groups": ["staff"]}}
    restarted = serve(issuers={"corp": issuer.config()}, teams=teams)
    assert get(restarted, issuer.token("bob", "staff")).status_code == 200
    assert get(restarted, withdrawn).status_code == 503
    moved = serve(issuers={"corp": issuer.config(jwks_url=f"{issuer.url}/elsewhere")}, teams=teams)
    assert get(moved, issuer.token("bob", "staff")).status_code == 503
