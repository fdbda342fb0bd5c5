"""What every route knows of a request, and how it is authenticated."""

import ipaddress
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Annotated
from urllib.parse import quote, urlsplit

from fastapi import Depends, Request
from starlette.types import Message, Scope, Send

from gateway.api.gateway import Gateway
from gateway.api.responder import send_error
from gateway.auth.authenticator import Authenticator
from gateway.auth.key import Key
from gateway.auth.principal import Principal
from gateway.core.errors import ApiError
from gateway.telemetry.report import new_request_id
from gateway.wire.errors import ErrorShape, openai_error

Headers = Mapping[bytes, bytes]
CONTEXT = "toolway.request"  # its key in the ASGI scope
METADATA_PATH = "/.well-known/oauth-protected-resource"


class RequestContext:
    """One HTTP request. Raw endpoints and FastAPI's dependencies both find it in the ASGI scope."""

    def __init__(self, gateway: Gateway, authenticator: Authenticator, scope: Scope, send: Send) -> None:
        self.gateway = gateway
        self.authenticator = authenticator
        self.id = new_request_id()
        self.headers: Headers = dict(scope["headers"])
        self.send = send  # the server's own: whoever uses it adds x-request-id
        self.started = False  # whether a response has begun through `send_with_id`
        self.error_shape: ErrorShape = openai_error
        self._path: str = scope["path"]
        self._scheme: str = scope["scheme"]

    async def principal(self) -> Principal:
        """Who is asking, under the current config. Raises a 401 or a 403."""
        keys = self.gateway.snapshot.keys
        try:
            return await self.authenticator.authenticate(keys, secret_in(self.headers), _user_token_in(self.headers))
        except ApiError as error:
            if error.status == 401 and keys.issuers:
                resource = "/mcp" if self._path.rstrip("/") == "/mcp" else ""
                fault = 'error="invalid_token", ' if error.code == "invalid_token" else ""
                metadata = f"{self.origin}{METADATA_PATH}{resource}"
                error.headers["www-authenticate"] = f'Bearer {fault}resource_metadata="{metadata}"'
            raise

    def caller(self, principal: Principal, user: str | None, header_names: Iterable[str] = ()) -> Principal:
        """The principal with the end user that the body asserts, and with the headers that its tools forward."""
        principal, snapshot = principal.for_user(user), self.gateway.snapshot
        if not header_names:
            return principal
        # A header that holds one of the request's own credentials counts as missing.
        secrets = [secret_in(self.headers) if snapshot.keys.required else None, _user_token_in(self.headers)]
        forwarded = {
            name: value.decode(errors="backslashreplace")
            for name in header_names
            if (value := self.headers.get(name.encode())) and not any(secret and secret in value for secret in secrets)
        }
        transient = snapshot.transient_headers if principal.is_named else frozenset()
        return replace(principal, headers=forwarded, transient_headers=transient)

    @property
    def origin(self) -> str:
        """The gateway's address as the client wrote it. The client can alter it, so it is only for their reply."""
        is_secure = self._scheme == "https" or self.headers.get(b"x-forwarded-proto", b"").startswith(b"https")
        return f"{'https' if is_secure else 'http'}://{quote(self.headers.get(b'host', b''), safe=':[]')}"

    async def send_with_id(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.started = True
            message["headers"] = [*message["headers"], (b"x-request-id", self.id.encode())]
        await self.send(message)

    async def send_error(self, error: ApiError) -> None:
        await send_error(self.send, error, {"x-request-id": self.id}, self.error_shape)


def context_of(scope: Scope) -> RequestContext:
    context: RequestContext = scope[CONTEXT]
    return context


def secret_in(headers: Headers) -> bytes:
    """The request's API key. `x-api-key` comes last, since it may be meant for a tool to forward to its API."""
    return headers.get(b"api-key") or _bearer(headers.get(b"authorization", b"")) or headers.get(b"x-api-key", b"")


def _user_token_in(headers: Headers) -> bytes | None:
    value = headers.get(b"x-toolway-user-token")
    return value and (_bearer(value) or value)


def _bearer(value: bytes) -> bytes:
    scheme, _, token = value.partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def refuse_web_pages(method: str, headers: Headers) -> None:
    """Refuse a web page's request. With no keys, nothing else keeps a page from driving the gateway."""
    host = headers.get(b"host", b"")
    if not _names_loopback(host):  # or a page could have its own name resolve to this machine
        raise ApiError(403, "A gateway with no keys answers only to localhost and 127.0.0.1.", code="host_not_allowed")
    if headers.get(b"origin", b"http://" + host) != b"http://" + host:
        raise ApiError(403, "A gateway with no keys refuses requests from other sites.", code="origin_not_allowed")
    if method == "POST" and headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise ApiError(415, "Send the header 'Content-Type: application/json'.", code="unsupported_media_type")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=16)
def _names_loopback(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header.decode()}").hostname or "")
    except ValueError:
        return False


async def _gateway(request: Request) -> Gateway:
    return context_of(request.scope).gateway


CurrentGateway = Annotated[Gateway, Depends(_gateway)]


async def _principal(request: Request) -> Principal:
    return await context_of(request.scope).principal()


CurrentPrincipal = Annotated[Principal, Depends(_principal)]


async def _key(principal: CurrentPrincipal) -> Key:
    """The caller's key, for its grants only. People share keys, so private state belongs to the principal."""
    return principal.key


CurrentKey = Annotated[Key, Depends(_key)]


async def require_admin(key: CurrentKey) -> Key:
    if not key.config.admin:
        raise ApiError(403, "This needs a key or team with `admin: true`.", code="admin_required")
    return key


AdminKey = Annotated[Key, Depends(require_admin)]
