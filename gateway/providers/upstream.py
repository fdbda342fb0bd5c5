"""One configured upstream: its address and credentials, and the one place where its failures become ApiErrors."""

import dataclasses
import math
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import TypeVar

import httpx
import msgspec

from gateway.config.connection import UpstreamConfig
from gateway.config.secrets import Redactor
from gateway.core.errors import ApiError
from gateway.core.reading import BAD_JSON
from gateway.core.sse import EventTooLarge
from gateway.providers.adapter import Adapter
from gateway.providers.anthropic.adapter import AnthropicAdapter
from gateway.providers.causes import MISCONFIGURED, TIMEOUT, UNREACHABLE, is_bad_key
from gateway.providers.chat.adapter import ChatAdapter
from gateway.providers.error_words import UpstreamError
from gateway.providers.failures import bad_reply, refusal
from gateway.providers.incoming import IdleTimeout, Incoming
from gateway.providers.profiles import PROFILES, profile_for
from gateway.providers.responses.adapter import ResponsesAdapter
from gateway.providers.workarounds import USE_RESPONSES, WORKAROUNDS, Workaround
from gateway.transport.connection import Connection
from gateway.transport.pool import Lost, NotSent, Pool
from gateway.transport.reply import Reply, TooLarge
from gateway.transport.retry_after import retry_after

T = TypeVar("T")

# A plain reply is silent until it is whole. The SDKs give up at 600 s and ask again, so the gateway must do so first.
PLAIN_TIMEOUT = 570.0
_MAX_ERROR = 64 << 10
_MAX_MESSAGE = 4000
_ADAPTERS: dict[str, type[Adapter]] = {
    "chat": ChatAdapter,
    "responses": ResponsesAdapter,
    "anthropic": AnthropicAdapter,
}


class Upstream:
    def __init__(self, name: str, config: UpstreamConfig, pool: Pool, redactor: Redactor) -> None:
        profile = PROFILES[config.profile] if config.profile else profile_for(config.base_url)
        self.name = name
        self._profile = dataclasses.replace(profile, api=config.api or profile.api)
        # An API that the config names is never left for another.
        self.workarounds = [each for each in WORKAROUNDS if not (config.api and "api" in each.changes)]
        self.adapter = lru_cache(64)(self._adapter)
        self._timeout = config.timeout
        self._plain_timeout = config.timeout if "timeout" in config.model_fields_set else PLAIN_TIMEOUT
        self._redactor = redactor
        self._connection = Connection(config, pool, redactor)
        self._default_headers = {"content-type": "application/json"} | self.adapter().headers(config.api_key)
        self._headers = {header.lower(): value for header, value in config.headers.items()}
        self._base = str(httpx.URL(config.base_url)).rstrip("/")
        self._query = httpx.QueryParams(config.query)
        self._encoded_query = f"?{self._query}" if config.query else ""

    def _adapter(self, *workarounds: Workaround) -> Adapter:
        profile = self._profile
        for workaround in workarounds:
            profile = workaround.applied_to(profile)
        return _ADAPTERS[profile.api](self.name, profile)

    async def send(
        self,
        path: str,
        body: bytes,
        headers: Mapping[str, str],
        read: Callable[[Incoming], Awaitable[T]],
        *,
        query: Mapping[str, str] | None = None,
        plain: bool = False,
    ) -> T:
        """Send once, and have `read` take a 2xx reply. With no body it is a GET. `plain`: it asks for no stream."""
        url = self._base + path + (f"?{self._query.merge(query)}" if query else self._encoded_query)
        method, timeout = "POST" if body else "GET", self._plain_timeout if plain else self._timeout
        sent = {**self._default_headers, **headers, **self._headers}
        try:
            with IdleTimeout(timeout) as idle, await self._connection.send(method, url, sent, body) as reply:
                if not 200 <= reply.status < 300:
                    raise await self._refusal(reply)
                return await read(Incoming(reply, idle))
        except ApiError as error:
            failure = error
        except TimeoutError:
            message = f"The upstream '{self.name}' was silent for {timeout:g} s, which is its `timeout`."
            failure = ApiError(504, message, code=TIMEOUT)
        except (NotSent, Lost) as error:
            failure = ApiError(502, f"The upstream '{self.name}' failed: {error}.", code=UNREACHABLE)
        except (TooLarge, EventTooLarge):
            failure = bad_reply("sent a reply that is too large")
        except BAD_JSON as error:
            failure = bad_reply(f"sent a malformed reply: {error}")
        raise self._masked(failure)

    async def _refusal(self, reply: Reply) -> ApiError:
        try:
            body = await reply.read_all(_MAX_ERROR)
        except TooLarge as error:
            body = error.start
        except Lost:
            body = b""
        failure = refusal(reply.status, body)
        if reply.status < 400 or is_bad_key(failure):
            # The client is not at fault, and the upstream's own message may quote a part of our key.
            setting = "base_url" if reply.status < 400 else "credentials"
            message = f"The upstream '{self.name}' answered {reply.status}. Check its {setting} in the config."
            return ApiError(502, message, code=MISCONFIGURED, headers={"x-should-retry": "false"})
        if reply.status == 404 and b'"error"' not in body:  # it is a web server's, and would pass for the gateway's
            advice = "Check its base_url in the config, which usually ends in /v1"
            failure.message = f"The upstream '{self.name}' answered 404. {advice}. It said: {failure.message}"
        if (wait := retry_after(reply.headers)) is not None:
            failure.headers = {"retry-after": str(math.ceil(wait)), "retry-after-ms": f"{wait * 1000:.0f}"}
        if (should_retry := reply.headers.get("x-should-retry")) in ("true", "false"):
            failure.headers["x-should-retry"] = should_retry
        if USE_RESPONSES not in self.workarounds and "v1/responses" in failure.message:
            failure.message += f" (In the gateway's config, remove `api` from the upstream '{self.name}'.)"
        return failure

    def _masked(self, error: ApiError) -> ApiError:
        """The error without the config's secrets. An unknown field that holds one is left out."""
        mask = self._redactor
        return UpstreamError(
            error.status,
            mask(error.message)[:_MAX_MESSAGE],
            code=mask(error.code) if isinstance(error.code, str) else error.code,
            param=error.param and mask(error.param),
            kind=mask(error.kind),
            headers=error.headers,
            extra=dict(
                field for field in error.extra.items() if mask(text := msgspec.json.encode(field).decode()) == text
            ),
        )
