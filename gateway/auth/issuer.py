"""An identity provider. Its signing keys are fetched when needed, and kept while it is unreachable.

The store has a copy of the keys, for a worker that starts during the issuer's outage.
"""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import httpx
import msgspec
from msgspec import Struct

from gateway.auth.person import bad_token
from gateway.config.connection import ConnectionConfig
from gateway.config.issuers import IssuerConfig
from gateway.config.secrets import Redactor
from gateway.core.digest import digest
from gateway.core.errors import ApiError
from gateway.core.messages import Json
from gateway.core.reading import BAD_JSON
from gateway.store.base import Store, StoreError
from gateway.telemetry import log
from gateway.transport.connection import SignInConnection
from gateway.transport.pool import Pool
from gateway.transport.reply import TooLarge

if TYPE_CHECKING:
    from gateway.auth.tokens import SigningKey

MAX_AGE = 300  # seconds after which the keys are fetched again
TIMEOUT = 5
COOLDOWN = 5  # seconds between the fetches that tokens can cause

_MAX_DOCUMENT = 1 << 20
_MAX_VERIFIED = 200_000  # tokens remembered as verified, at about 250 bytes each
_COPY_TTL = 7 * 86_400  # of the store's copy of the keys

_T = TypeVar("_T")


class Discovery(Struct):
    issuer: str
    jwks_uri: str = ""
    authorization_endpoint: str = ""
    token_endpoint: str = ""
    scopes_supported: list[str] | None = None  # a server written in Go sends null for an empty list


class _KeySet(Struct):
    keys: list[Json]


class _Unreadable(Exception):
    pass


class Issuer:
    def __init__(self, name: str, config: IssuerConfig, pool: Pool, store: Store, earlier: "Issuer | None") -> None:
        """`earlier` is the same issuer under the last config, so that a reload loses no signing key."""
        self.name = name
        self.config = config
        self.connection = SignInConnection(ConnectionConfig(tls=config.tls), pool, Redactor())
        self._store = store
        self._copy = f"signing-keys:{digest(config.url, config.jwks_url)}"
        self._discovery: Discovery | None = None
        self._published: list[Json] = []
        self._keys: list[SigningKey] = []
        self._verified: OrderedDict[str, float] = OrderedDict()  # each verified token's expiry, by its hash
        self._failure = ""  # why the last fetch failed
        self._stale_at = self._cooldown_end = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        if earlier and earlier.config.jwks_url == config.jwks_url:
            self._discovery, self._failure = earlier._discovery, earlier._failure
            self._published, self._keys = earlier._published, earlier._keys

    async def check(self, token: bytes, token_hash: str) -> None:
        """Verify a request's token. The result is cached, so its signature is checked only the first time."""
        if (overdue := time.monotonic() - self._stale_at) >= 0:
            # Stale keys are fetched in the background, so that an issuer that hangs delays nobody. But wait for very
            # stale ones, or a token signed by a key that was withdrawn long ago would pass.
            fetching = self._start_fetch()
            if overdue > MAX_AGE and not self._failure:
                await asyncio.shield(fetching)
        if self._verified.get(token_hash, 0) <= time.time():
            self._verified[token_hash] = int((await self.verify(token, self.config.audience))["exp"])
            if len(self._verified) > _MAX_VERIFIED:
                self._verified.popitem(last=False)

    async def verify(self, token: bytes, audience: Sequence[str]) -> Json:
        """The token's claims. Raises a 401 that names the cause, or a 503 if the issuer's keys cannot be had."""
        from gateway.auth.tokens import keys_named_by, verified_claims

        if claims := verified_claims(token, self._keys, self.config.url, audience):
            return claims
        await self._refresh()  # the issuer may have a new key
        if claims := verified_claims(token, self._keys, self.config.url, audience):
            return claims
        if self._failure and not keys_named_by(token, self._keys):
            raise self._unreachable()
        raise bad_token(f"its signature was not made by any key of the issuer {self.name!r}")

    async def discovery(self) -> Discovery:
        """The issuer's discovery document. Raises a 503 if it cannot be fetched."""
        if not self._discovery:
            await self._refresh()
        if not self._discovery:
            raise self._unreachable()
        return self._discovery

    def _unreachable(self) -> ApiError:
        message = f"The issuer {self.name!r} is unreachable, so nobody new can be verified: {self._failure}."
        return ApiError(503, message, code="issuer_unavailable", headers={"retry-after": "5"})

    async def _refresh(self) -> None:
        """Wait for the fetch under way, or for a new one unless the last was within COOLDOWN."""
        if self._fetching or time.monotonic() >= self._cooldown_end:
            self._cooldown_end = time.monotonic() + COOLDOWN
            await asyncio.shield(self._start_fetch())

    def _start_fetch(self) -> asyncio.Task[None]:
        self._fetching = self._fetching or asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(TIMEOUT):
                published = await self._get(self.config.jwks_url or (await self._discover()).jwks_uri, _KeySet)
                self._adopt(published.keys)
                self._store.put(self._copy, msgspec.json.encode(published), _COPY_TTL)
                if self.config.jwks_url and self.config.client_id:  # for the console's sign-in
                    await self._discover()
            self._failure, self._stale_at = "", time.monotonic() + MAX_AGE
        except (_Unreadable, httpx.TransportError, TimeoutError) as error:
            self._failure = str(error) or "it timed out"
            self._stale_at = self._cooldown_end = time.monotonic() + COOLDOWN
            log.event("issuer_unreachable", level="warning", issuer=self.name, cause=self._failure)
            with suppress(StoreError):
                if not self._published and (copy := await self._store.get(self._copy)):
                    self._adopt(msgspec.json.decode(copy.value, type=_KeySet).keys)
        finally:
            self._fetching = None

    async def _discover(self) -> Discovery:
        found = await self._get(f"{self.config.url.rstrip('/')}/.well-known/openid-configuration", Discovery)
        if found.issuer != self.config.url:
            raise _Unreadable(f"its discovery document is that of {found.issuer[:200]!r}, which `url` must equal")
        self._discovery = found
        return found

    async def _get(self, url: str, shape: type[_T]) -> _T:
        with await self.connection.send("GET", url, {"accept": "application/json"}) as reply:
            if reply.status != 200:
                raise _Unreadable(f"{url} answered {reply.status}")
            try:
                return msgspec.json.decode(await reply.read_all(_MAX_DOCUMENT), type=shape)
            except (TooLarge, *BAD_JSON):
                raise _Unreadable(f"{url} is not the JSON document that OpenID Connect specifies") from None

    def _adopt(self, published: list[Json]) -> None:
        from gateway.auth.tokens import signing_keys

        if any(key not in published for key in self._published):  # one has been withdrawn
            self._verified.clear()
        self._published, self._keys = published, list(signing_keys(published))
