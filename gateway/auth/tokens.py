"""Checks a JWT's signature and claims. Import it late: PyJWT takes 9 MB, and many gateways have no issuer."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import jwt
from msgspec import Struct

from gateway.auth.person import bad_token
from gateway.core.messages import Json

# Asymmetric only: with a shared secret, whoever can check a token can make one.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_CLOCK_SKEW = 60  # seconds for which a token is accepted before its `nbf`. Its expiry gets no such leeway
_CHECKS: jwt.types.Options = {
    "require": ["exp", "sub"],
    "enforce_minimum_key_length": True,
    "verify_iat": False,
    "verify_jti": False,
}
# What PyJWT raises if this key did not sign the token. TypeError is for an algorithm of another kind of key.
_NOT_THIS_KEY = (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError, jwt.InvalidKeyError, TypeError)


class SigningKey(Struct):
    jwk: jwt.PyJWK
    algorithms: list[str]


def signing_keys(published: list[Json]) -> Iterator[SigningKey]:
    """Those of an issuer's keys that can sign a token."""
    for key in published:
        algorithms = [algorithm for algorithm in _ALGORITHMS if key.get("alg", algorithm) == algorithm]
        if key.get("use", "sig") == "sig" and key.get("kty") != "oct" and algorithms:
            with suppress(jwt.PyJWTError):  # one key of an unknown kind must not spoil the others
                yield SigningKey(jwt.PyJWK(key), algorithms)


def keys_named_by(token: bytes, keys: list[SigningKey]) -> list[SigningKey]:
    """The keys that may have signed the token, by its header. Raises a 401 if none ever could."""
    try:
        header = jwt.get_unverified_header(token)
    except jwt.PyJWTError:
        raise bad_token("it is not a well-formed JWT") from None
    if (algorithm := header.get("alg")) not in _ALGORITHMS:
        is_unsigned = str(algorithm).lower() == "none"
        raise bad_token("it is unsigned" if is_unsigned else "its signature's algorithm is not asymmetric")
    return [key for key in keys if header.get("kid") in (None, key.jwk.key_id)]


def verified_claims(token: bytes, keys: list[SigningKey], issuer: str, audience: Sequence[str]) -> Json | None:
    """The token's claims, or None if no key signed it. If they do not hold, raises a 401 that names the cause."""
    for key in keys_named_by(token, keys):
        try:
            claims = jwt.decode(
                token, key.jwk.key, key.algorithms, _CHECKS, audience=audience, issuer=issuer, leeway=_CLOCK_SKEW
            )
            if int(claims["exp"]) <= time.time():
                raise jwt.ExpiredSignatureError
            if not claims["sub"]:
                raise jwt.MissingRequiredClaimError("sub")
        except _NOT_THIS_KEY:
            continue
        except jwt.PyJWTError as error:
            raise bad_token(_cause(error, audience)) from None
        return claims
    return None


def _cause(error: jwt.PyJWTError, audience: Sequence[str]) -> str:
    match error:
        case jwt.ExpiredSignatureError():
            return "it has expired"
        case jwt.ImmatureSignatureError():
            return "it is not valid yet"
        case jwt.InvalidAudienceError():
            return f"its audience (`aud`) is not {' or '.join(audience)}"
        case jwt.MissingRequiredClaimError(claim=claim):
            name = {"aud": "audience", "exp": "expiry", "sub": "subject"}.get(claim, "claim")
            return f"it has no {name} (`{claim}`)"
    return "it is not a well-formed JWT"
