"""The httpx transport: aiohttp's connections, for their speed, under two rules of ours.

Nothing is ever sent twice, and a failure says whether the request may have arrived.
"""

import io
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cached_property

import aiohttp
import httpx
import yarl

from gateway.transport.network import Network

_CONNECT_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
_MAX_HEADER = 1 << 16
_LARGE_BODY = 1 << 20  # written in pieces, so that other requests get their turn


class NotSent(httpx.TransportError):
    """The request did not leave."""


class Lost(httpx.TransportError):
    """The request may have arrived, but its reply did not, or not whole."""


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    # aiohttp repeats a PUT or DELETE whose connection dropped, unless the error is one that it does not know.
    try:
        return await send(request)
    except aiohttp.ClientConnectorCertificateError as error:
        cause = getattr(error.certificate_error, "verify_message", "")
        raise NotSent(f"could not connect: the server's certificate is not trusted ({cause})") from error
    except aiohttp.ClientHttpProxyError as error:
        raise NotSent(f"could not connect: the proxy answered {error.status}") from None
    except aiohttp.ClientConnectorError as error:
        place = " to the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        raise NotSent(f"could not connect{place}: {error.strerror or type(error.os_error).__name__}") from error
    except aiohttp.ConnectionTimeoutError as error:
        raise NotSent("could not connect: timed out") from error
    except aiohttp.InvalidURL:
        raise NotSent("the URL is not valid") from None
    except aiohttp.ClientResponseError as error:
        raise Lost("the reply was not valid HTTP") from error
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Lost("the connection was lost before a reply") from error


class Pool:
    """The connections of one process. It outlives reloads."""

    def __init__(self) -> None:
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    @cached_property
    def network(self) -> Network:
        return Network()

    def session(self, write: bool) -> aiohttp.ClientSession:
        if write not in self._sessions:
            # A write that meets a connection which the server is just closing ends as `unknown`, so writes reuse
            # only connections that have been idle for less time than any common server allows.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1 if write else 30)
            self._sessions[write] = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),
                middlewares=(_send_once,),
                timeout=_CONNECT_TIMEOUT,
                max_field_size=_MAX_HEADER,
            )
        return self._sessions[write]

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


class Body(httpx.AsyncByteStream):
    """A reply's body, in the pieces in which it arrives. It is decompressed only as fast as it is read."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._released = False

    @property
    def raw_headers(self) -> list[tuple[bytes, bytes]]:
        return [header for header in self._response.raw_headers if header[0].lower() != b"content-encoding"]

    async def read(self) -> bytes:
        """All that has arrived and not been read, waiting for some if need be; b"" at the end."""
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise Lost("the connection was lost during the reply") from error

    def at_end(self) -> bool:
        return self._response.content.at_eof()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while not self._released and (data := await self.read()):
            yield data

    def release(self) -> None:
        """Give the connection back, or drop it if the reply is unfinished."""
        self._released = True
        self._response.release()

    async def aclose(self) -> None:
        self.release()


@dataclass(frozen=True, slots=True)
class Origin:
    """A scheme, host and port, with all that is the same for every request to it."""

    url: httpx.URL
    prefix: str
    tls: ssl.SSLContext | bool
    proxy: yarl.URL | None


class Transport(httpx.AsyncBaseTransport):
    """Requests carry `origin`, `target` (path and query, sent as they are) and `write`; replies carry `body`."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        origin: Origin = request.extensions["origin"]
        content = request.read()
        try:
            response = await self._pool.session(request.extensions["write"]).request(
                request.method,
                yarl.URL(origin.prefix + request.extensions["target"], encoded=True),
                headers=request.headers.multi_items(),
                data=io.BytesIO(content) if len(content) > _LARGE_BODY else content or None,
                skip_auto_headers=None if content or request.method == "GET" else ("Content-Type",),
                allow_redirects=False,
                ssl=origin.tls,
                proxy=origin.proxy,
            )
        except ValueError:  # aiohttp's refusal of the request; its text may quote a secret
            raise NotSent("the URL or a header is not valid") from None
        # The headers stay with the body: given a Location, httpx builds the redirect even if it is not to follow it.
        body = Body(response)
        return httpx.Response(response.status, stream=body, extensions={"body": body})
