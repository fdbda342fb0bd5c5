"""Turns a request's credentials into a Principal. Every endpoint goes through it."""

import base64
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from gateway.auth.issuer import Issuer
from gateway.auth.keys import Keys, hash_secret
from gateway.auth.person import Person, bad_token
from gateway.auth.principal import Principal
from gateway.auth.sign_in import SESSION_PREFIX, person_of_session
from gateway.config.issuers import IssuerConfig
from gateway.core.errors import ApiError
from gateway.core.reading import BAD_JSON
from gateway.store.base import Store
from gateway.transport.pool import Pool


class Authenticator:
    """One for each worker. It outlives reloads, so each call is given the current keys."""

    def __init__(self, pool: Pool, store: Store) -> None:
        self._pool = pool
        self._store = store
        self._configs: Mapping[str, IssuerConfig] = {}
        self._issuers: dict[str, Issuer] = {}

    async def authenticate(self, keys: Keys, secret: bytes, user_token: bytes | None) -> Principal:
        """Who is asking. `secret` is a key, a JWT or a console session, and `user_token` the JWT of an app's user."""
        principal = await self._owner_of(secret, keys)
        if user_token is None:
            return principal
        try:
            person = await self._verify(user_token, hash_secret(user_token), keys)
            if principal.person and principal.person.id != person.id:
                raise bad_token("it is another person's than the one in Authorization")
        except ApiError as error:
            error.message = f"X-Toolway-User-Token: {error.message}"
            raise
        return replace(principal, user=person.name, person=person, token=user_token.decode())

    def issuers(self, configs: Mapping[str, IssuerConfig]) -> Mapping[str, Issuer]:
        """The issuers of this version of the config, by URL."""
        if configs is not self._configs:
            earlier, self._issuers, self._configs = self._issuers, {}, configs
            for name, config in configs.items():
                issuer = earlier.get(config.url)
                if not issuer or (issuer.name, issuer.config) != (name, config):
                    issuer = Issuer(name, config, self._pool, self._store, issuer)
                self._issuers[config.url] = issuer
        return self._issuers

    async def _owner_of(self, secret: bytes, keys: Keys) -> Principal:
        secret_hash = hash_secret(secret)
        if keys.required and not secret:
            raise ApiError(401, "No API key was given. Send it as 'Authorization: Bearer KEY'.", code="invalid_api_key")
        if key := keys.find(secret_hash) or await keys.find_new(secret, secret_hash):
            keys.note_use(key)
            return Principal(key, credential=secret_hash)
        if keys.issuers and secret.count(b".") == 2:
            person = await self._verify(secret, secret_hash, keys)
            return Principal(keys.of_person(person), person.name, person=person, token=secret.decode())
        if keys.issuers and secret.startswith(SESSION_PREFIX):
            person = await person_of_session(self._store, secret, keys.issuers)
            return Principal(keys.of_person(person), person.name, person=person)
        raise ApiError(401, "The API key is not one of this gateway's.", code="invalid_api_key")

    async def _verify(self, token: bytes, token_hash: str, keys: Keys) -> Person:
        """The person whom a JWT names. Its claims are decoded on each request, by msgspec since PyJWT is too slow."""
        try:
            _, payload, _ = token.split(b".")
            claims = msgspec.json.decode(base64.urlsafe_b64decode(payload + b"=="), type=dict)
        except (ValueError, *BAD_JSON):
            raise bad_token("it is not a well-formed JWT") from None
        if not isinstance(url := claims.get("iss"), str):
            raise bad_token("it names no issuer (`iss`); some issuers put that only in their ID tokens")
        if (issuer := self.issuers(keys.issuers).get(url)) is None:
            raise bad_token(f"its issuer (`iss`) is {url[:200]!r}, which is not among this gateway's `issuers`")
        await issuer.check(token, token_hash)
        return Person.of(claims, keys.issuers)
