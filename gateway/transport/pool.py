"""The httpx transport: aiohttp's connections, for their speed, under two rules of ours.

Nothing is ever sent twice, and a failure says whether the request may have arrived.
"""

import ssl
from collections.abc import AsyncIterator

import aiohttp
import httpx
import yarl

_CONNECT_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)


class NotSent(httpx.TransportError):
    """The request did not leave."""


class Lost(httpx.TransportError):
    """The request may have arrived, but its reply did not, or not whole."""


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    # aiohttp repeats a PUT or DELETE whose connection dropped, unless the error is one that it does not know.
    try:
        return await send(request)
    except _NOT_CONNECTED as error:
        raise NotSent(f"could not connect: {getattr(error, 'strerror', None) or type(error).__name__}") from error
    except (aiohttp.ClientError, OSError) as error:
        raise Lost("the connection was lost before a reply") from error


class Pool:
    """The connections of one process. It outlives reloads."""

    def __init__(self) -> None:
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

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
            )
        return self._sessions[write]

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


class Body(httpx.AsyncByteStream):
    """A reply's body, decompressed, in the pieces in which it arrives."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def read(self) -> bytes:
        """All that has arrived and not been read, waiting for some if need be; b"" at the end."""
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise Lost("the connection was lost during the reply") from error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    def release(self) -> None:
        """Give the connection back, or drop it if the reply is unfinished."""
        self._response.release()

    async def aclose(self) -> None:
        self.release()


class Transport(httpx.AsyncBaseTransport):
    def __init__(self, pool: Pool, tls: ssl.SSLContext | bool, proxy: str | None) -> None:
        self._pool = pool
        self._tls = tls
        self._proxy = proxy

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await self._pool.session(request.extensions.get("write", False)).request(
            request.method,
            yarl.URL(str(request.url), encoded=True),
            headers=request.headers.multi_items(),
            data=request.content or None,
            allow_redirects=False,
            ssl=self._tls,
            proxy=self._proxy,
        )
        headers = [header for header in response.raw_headers if header[0].lower() != b"content-encoding"]
        body = Body(response)
        return httpx.Response(response.status, headers=headers, stream=body, extensions={"body": body})
