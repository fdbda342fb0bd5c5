"""A connection block, ready to send through."""

import re
import ssl
import string
from collections.abc import Mapping
from functools import cached_property, partial
from urllib.parse import quote

import httpx
import yarl

from gateway.config.connection import ConnectionConfig
from gateway.config.secrets import Redactor
from gateway.transport.network import trusting_the_system
from gateway.transport.oauth2 import OAuth2, basic
from gateway.transport.pool import Body, NotSent, Origin, Pool, Transport

USER_AGENT = "toolway"

_URL = re.compile(r"(https?://[^/?#@]+)([/?][^\t]*)?", re.IGNORECASE)
_UNSENDABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_NAMES = re.compile(r"[!-9;-~]*")
_MAX_TOKEN_REPLY = 1 << 20


class TooLarge(Exception):
    def __init__(self, start: bytes) -> None:
        self.start = start


class Reply:
    """A reply whose body is still to be read. Use it in a `with`, which lets go of the connection."""

    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        self.body: Body = response.extensions["body"]
        response.stream = self.body  # httpx's wrapper points back at the response, which would keep the request alive

    @cached_property
    def headers(self) -> httpx.Headers:
        return httpx.Headers(self.body.raw_headers)

    def __enter__(self) -> "Reply":
        return self

    def __exit__(self, *_: object) -> None:
        self.body.release()

    async def read_all(self, limit: int) -> bytes:
        pieces, size = [], 0
        while not self.body.at_end():
            pieces.append(data := await self.body.read())
            size += len(data)
            if size > limit:
                raise TooLarge(b"".join(pieces)[:limit])
        return b"".join(pieces)


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """A cookie set for one caller must not be sent for the next."""


class _Client(httpx.AsyncClient):
    cookies = _NoCookies()  # type: ignore[override]


class Connection:
    """Applies the block's `tls` and `auth`, and the proxy variables. Nothing is set up before it is first used.

    Its `base_url`, `headers`, `query` and `timeout` are left to the caller, since a service's may hold templates.
    """

    def __init__(self, config: ConnectionConfig, pool: Pool, redactor: Redactor) -> None:
        self._config = config
        self._pool = pool
        self._redactor = redactor
        self._origins: dict[str, Origin] = {}
        self._defaults = {"user-agent": USER_AGENT}
        if config.auth and config.auth.basic:
            self._defaults["authorization"] = f"Basic {basic(*config.auth.basic)}"

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], content: bytes = b"", *, write: bool = False
    ) -> Reply:
        """Send to a URL that is already encoded, following no redirect. Raises NotSent or Lost."""
        if _UNSENDABLE.search(url + "".join(headers.values())) or not _NAMES.fullmatch("".join(headers)):
            raise NotSent("the URL or a header holds a character that HTTP does not allow")
        origin, target = self._split(url)
        extensions = {"origin": origin, "target": target, "write": write, "timeout": None}
        request = httpx.Request(method, origin.url, stream=httpx.ByteStream(content), extensions=extensions)
        merged = self._defaults | {name.lower(): value for name, value in headers.items()}
        request.headers = httpx.Headers(merged, encoding="utf-8")
        return Reply(await self._client.send(request, stream=True))

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        config, auth = self._config, httpx.Auth()
        if config.auth and config.auth.oauth2:
            issuer = _Issuer(ConnectionConfig(tls=config.tls), self._pool, self._redactor)
            post = partial(issuer.post, config.auth.oauth2.token_url)
            # Well inside the call's own timeout, at which a write would count as perhaps made.
            auth = OAuth2(config.auth.oauth2, post, min(config.timeout / 2, 10), self._redactor)
        return _Client(transport=Transport(self._pool), auth=auth, trust_env=False)

    def _split(self, url: str) -> tuple[Origin, str]:
        parts = _URL.fullmatch(url)
        if not parts:
            raise NotSent("the URL is not valid")
        start, target = parts[1], parts[2] or "/"
        if not target.isascii() or " " in target:
            target = quote(target, safe=string.punctuation)
        if start not in self._origins:
            self._origins[start] = self._origin(start)
        return self._origins[start], target

    def _origin(self, start: str) -> Origin:
        try:
            url = yarl.URL(start)
            parsed = httpx.URL(str(url))
        except (ValueError, httpx.InvalidURL):
            raise NotSent("the URL is not valid") from None
        try:
            tls = self._tls if url.scheme == "https" else True
            return Origin(parsed, str(url).rstrip("/"), tls, self._pool.network.proxy_for(url))
        except OSError as error:
            raise NotSent(f"a certificate file cannot be read: {error.strerror}") from error
        except ValueError as error:
            raise NotSent(str(error)) from error

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        tls = self._config.tls
        if tls is None:
            return self._pool.network.tls
        context = self._authorities() if tls.ca else trusting_the_system()
        tls.apply(context)
        return context

    def _authorities(self) -> ssl.SSLContext:
        """What is trusted beside `tls.ca`."""
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class _Issuer(Connection):
    """A token endpoint. It may be a public one, though its API has a private authority."""

    def _authorities(self) -> ssl.SSLContext:
        return trusting_the_system()

    async def post(self, url: str, headers: dict[str, str], form: bytes) -> tuple[int, bytes]:
        with await self.send("POST", url, headers, form, write=True) as reply:
            try:
                return reply.status, await reply.read_all(_MAX_TOKEN_REPLY)
            except TooLarge:
                raise NotSent("the token endpoint's reply is too large") from None
