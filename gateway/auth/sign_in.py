"""Signing in to the console: OpenID Connect's code flow with PKCE, and the sessions that it opens.

The page keeps the flow's state, and the store keeps the session, so each step may reach another replica. A session's
secret is sent like an API key, and never as a cookie, so no other site can make use of it.
"""

import base64
import hashlib
import secrets
from collections.abc import Mapping
from functools import partial

import httpx
import msgspec
from msgspec import Struct

from gateway.auth.issuer import Issuer
from gateway.auth.keys import hash_secret
from gateway.auth.person import Person, bad_token
from gateway.config.issuers import IssuerConfig
from gateway.core.digest import digest
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.store.base import Store
from gateway.store.formats import FORMAT, read_stored
from gateway.transport.pool import NotSent
from gateway.transport.token_endpoint import TokenEndpoint

SESSION_PREFIX = b"tw-session-"

_SESSION_LIFETIME = 3600  # seconds. A session's groups are as they were at sign-in
_USUAL_SCOPES = ("email", "profile", "groups")


class _Session(Struct):
    claims: Json
    format: int = FORMAT


def sign_in_failed(cause: str, status: int = 401) -> ApiError:
    return ApiError(status, f"Signing in failed: {cause}.", code="sign_in_failed")


async def begin_sign_in(issuer: Issuer, redirect_uri: str) -> Json:
    """The address to send the browser to, and what it must keep until it is back."""
    discovery, state, verifier = await issuer.discovery(), secrets.token_urlsafe(16), secrets.token_urlsafe(32)
    if not discovery.authorization_endpoint.startswith(("https://", "http://")):  # the page navigates to it
        raise sign_in_failed(f"the issuer {issuer.name!r} names no authorization_endpoint", 502)
    usual = [scope for scope in _USUAL_SCOPES if scope in (discovery.scopes_supported or ())]
    query = {
        "response_type": "code",
        "client_id": issuer.config.client_id,
        "redirect_uri": redirect_uri,
        "scope": issuer.config.scope or " ".join(["openid", *usual]),
        "state": state,
        "nonce": digest("nonce", verifier),
        "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("="),
        "code_challenge_method": "S256",
    }
    url = httpx.URL(discovery.authorization_endpoint).copy_merge_params(query)
    return {"url": str(url), "state": state, "verifier": verifier}


async def redeem_code(issuer: Issuer, redirect_uri: str, code: str, verifier: str) -> Json:
    """The claims of the person who signed in. The issuer's tokens are dropped here."""
    client_id, client_secret = issuer.config.client_id, issuer.config.client_secret
    assert client_id and client_secret
    post = partial(issuer.connection.post_form, (await issuer.discovery()).token_endpoint)
    form = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri, "code_verifier": verifier}
    try:
        issued = await TokenEndpoint(post, client_id, client_secret).request(form)
    except NotSent as error:
        raise sign_in_failed(str(error)) from None
    if not issued.id_token:
        raise sign_in_failed("no ID token was issued; `scope` needs openid")
    claims = await issuer.verify(issued.id_token.encode(), [client_id])
    if claims.get("nonce") != digest("nonce", verifier):
        raise bad_token("it was issued for another sign-in")
    return claims


async def open_session(store: Store, person: Person) -> str:
    """Store a session for the person, and return its secret."""
    secret = SESSION_PREFIX + secrets.token_urlsafe(32).encode()
    await store.put(_record(secret), msgspec.json.encode(_Session(person.claims)), _SESSION_LIFETIME)
    return secret.decode()


async def person_of_session(store: Store, secret: bytes, issuers: Mapping[str, IssuerConfig]) -> Person:
    record = await store.get(_record(secret))
    person = record and Person.of(read_stored(record.value, _Session).claims, issuers)
    if not (person and issuers[person.issuer].client_id):
        raise ApiError(401, "This session has ended. Sign in again.", code="session_ended")
    return person


async def close_session(store: Store, secret: bytes) -> None:
    await store.put(_record(secret), None, 0)


def _record(secret: bytes) -> str:
    return f"session:{hash_secret(secret)}"
